"""Records on their way in: through a broker, or as Lambda's trigger delivers them."""

import base64
import json
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from confluent_kafka import KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewPartitions, NewTopic

SECONDS = 60
FIRST_TIMESTAMP_MS = 1_750_000_000_000


def encode(value: object) -> bytes:
    """Bytes stay as they are, and anything else becomes JSON."""
    return value if isinstance(value, bytes) else json.dumps(value).encode()


def lambda_event(topic: str, values: Mapping[int, object], partition: int = 0) -> str:
    """`values` are by offset. A record's timestamp is the same in every delivery."""
    records = [
        {
            "topic": topic,
            "partition": partition,
            "offset": offset,
            "timestamp": FIRST_TIMESTAMP_MS + offset,
            "timestampType": "CREATE_TIME",
            "value": base64.b64encode(encode(value)).decode(),
            "headers": [],
        }
        for offset, value in values.items()
    ]
    return json.dumps({"eventSource": "aws:kafka", "records": {f"{topic}-{partition}": records}})


class Topic:
    """A new topic with a name of its own."""

    def __init__(self, broker: str, partitions: int = 1) -> None:
        self.broker = broker
        self.name = f"topic_{uuid.uuid4().hex[:12]}"
        self._admin = AdminClient(self._settings())
        # Retention goes by the records' own times, which tests set to the past.
        new = NewTopic(self.name, partitions, 1, config={"retention.ms": "-1"})
        self._admin.create_topics([new])[self.name].result(SECONDS)

    def _settings(self) -> dict[str, Any]:
        # Clients outlive the broker, and would fill the output with attempts to reconnect.
        return {"bootstrap.servers": self.broker, "log_level": 2}

    def producer(self, **settings: Any) -> Producer:
        """Settings are librdkafka's, with `_` for `.`."""
        dotted = {name.replace("_", "."): value for name, value in settings.items()}
        return Producer(self._settings() | dotted)

    def produce(
        self, values: Iterable[object], partition: int = 0, producer: Producer | None = None
    ) -> None:
        """Returns once the broker has every record."""
        producer = self.producer() if producer is None else producer
        errors: list[KafkaError | None] = []
        for value in values:
            producer.produce(
                self.name,
                encode(value),
                partition=partition,
                on_delivery=lambda error, _: errors.append(error),
            )
        assert producer.flush(SECONDS) == 0
        assert not any(errors), errors

    def grow(self, partitions: int) -> None:
        growth = NewPartitions(self.name, partitions)
        self._admin.create_partitions([growth])[self.name].result(SECONDS)

    def delete_before(self, offset: int, partition: int = 0) -> None:
        for done in self._admin.delete_records(
            [TopicPartition(self.name, partition, offset)]
        ).values():
            done.result(SECONDS)
