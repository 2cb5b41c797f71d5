"""A database as Debezium would send it with schemas, with a topic for each table."""

import json
import uuid
from collections.abc import Mapping

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from .kafka import SECONDS
from .lake import Row

TYPES = {int: "int32", str: "string"}


class CapturedDatabase:
    """Each table's key is `id`."""

    def __init__(self, broker: str, *tables: str) -> None:
        self._prefix, self._lsn = f"db_{uuid.uuid4().hex[:12]}", 0
        settings: Row = {"bootstrap.servers": broker, "log_level": 2}
        admin = AdminClient(dict(settings))
        topics = [NewTopic(self.topic(table), 1, 1) for table in tables]
        for created in admin.create_topics(topics).values():
            created.result(SECONDS)
        self._producer = Producer(dict(settings))
        self.options = f"""connector = 'kafka', bootstrap_servers = '{broker}',
            topic_pattern = '{self._prefix}[.].*', format = 'debezium_json'"""

    def topic(self, table: str) -> str:
        return f"{self._prefix}.public.{table}"

    def change(self, table: str, op: str, *rows: Row) -> None:
        """Old rows are whole, as under REPLICA IDENTITY FULL."""
        for row in rows:
            self._lsn += 1
            source = {"connector": "postgresql", "lsn": self._lsn}
            images = {"before": None, "after": None} | {"before" if op == "d" else "after": row}
            fields = [{**_struct(row), "field": name} for name in images]
            fields += [{**_struct(source), "field": "source"}, {"type": "string", "field": "op"}]
            key = {"id": row["id"]}
            value = {
                "schema": {"type": "struct", "fields": fields},
                "payload": {**images, "source": source, "op": op},
            }
            keyed = json.dumps({"schema": _struct(key), "payload": key})
            self._producer.produce(self.topic(table), json.dumps(value), keyed)
        assert self._producer.flush(SECONDS) == 0

    def garble(self, table: str) -> None:
        self._producer.produce(self.topic(table), "{broken")
        assert self._producer.flush(SECONDS) == 0


def _struct(row: Mapping[str, object]) -> Row:
    fields = [
        {"type": TYPES[type(value)], "optional": name != "id", "field": name}
        for name, value in row.items()
    ]
    return {"type": "struct", "optional": True, "fields": fields}
