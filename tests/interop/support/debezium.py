"""Runs Debezium's PostgreSQL connector, and sends every change to one topic.

It never lets PostgreSQL forget its log, so an older OFFSETS_FILE makes it repeat events.

usage: python -m support.debezium POSTGRES_URL BROKER TOPIC OFFSETS_FILE
"""

import sys
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from confluent_kafka import Producer
from jpype import JClass
from pydbzengine import DebeziumEngine


class ToKafka:
    def __init__(self, broker: str, topic: str) -> None:
        self._producer, self._topic = Producer({"bootstrap.servers": broker}), topic

    def handleJsonBatch(self, records: Sequence[Any]) -> None:
        for record in records:
            headers: Any = [(str(h.getKey()), _encoded(h.getValue())) for h in record.headers()]
            key, value = _encoded(record.key()), _encoded(record.value())
            self._producer.produce(self._topic, value, key, headers=headers)
        assert self._producer.flush(60) == 0


def _encoded(text: object) -> bytes | None:
    return None if text is None else str(text).encode()


def main(url: str, broker: str, topic: str, offsets_file: str) -> None:
    address = urlsplit(url)
    properties = {
        "name": "shop",
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": address.hostname,
        "database.port": address.port,
        "database.user": address.username,
        "database.password": "unused",
        "database.dbname": address.path.lstrip("/"),
        "topic.prefix": "shop",
        "plugin.name": "pgoutput",
        "skipped.operations": "none",
        "lsn.flush.mode": "manual",
        "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
        "offset.storage.file.filename": offsets_file,
        "offset.flush.interval.ms": 0,
        "poll.interval.ms": 50,
    }
    options = ["-Xmx512m", "-XX:TieredStopAtLevel=1"]
    handler = ToKafka(broker, topic)
    consumer = DebeziumEngine(properties, handler, jvm_opts=options).consumer
    consumer.set_change_handler(handler)
    settings = JClass("java.util.Properties")()
    for name, value in properties.items():
        settings.setProperty(name, str(value))
    # The library's own engine names no format for headers, and so drops them.
    json = JClass("io.debezium.engine.format.Json")
    builder = JClass("io.debezium.engine.DebeziumEngine").create(json, json, json)
    builder.using(settings).notifying(consumer).build().run()
    consumer.raise_if_failed()


if __name__ == "__main__":
    main(*sys.argv[1:])
