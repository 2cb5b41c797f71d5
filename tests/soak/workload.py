"""What the soak produces, and the rows that must come of it."""

import random
from collections import Counter
from collections.abc import Sequence

from support.kafka import Topic
from support.lake import Lake

PARTITIONS = 3
ORDER_KEYS = 2000
RECORDS_PER_ROUND = 40
STATUSES = ["new", "paid", "shipped"]
# Short enough that expiry and cleanup delete files during the run, under the same faults.
UPKEEP = "'cleanup.grace' = '1 minute', 'snapshot.retention' = '30 seconds'"

COMMANDS = [
    ("ingest", "events_in"),
    ("ingest", "orders_in"),
    ("compact", "--force"),
    ("refresh",),
]


class Workload:
    """Events, some of them broken, and changes to orders."""

    def __init__(self, broker: str, chance: random.Random) -> None:
        self._chance = chance
        self._events = Topic(broker, PARTITIONS)
        self._changes = Topic(broker, PARTITIONS)
        self._producer = self._events.producer(enable_idempotence=True)
        self._event_ids: list[int] = []
        self._next_offsets = [0] * PARTITIONS
        self._broken: list[tuple[int, int]] = []
        self._orders: dict[int, tuple[str, int]] = {}
        self.records = 0

    def define(self, lake: Lake) -> None:
        kafka = f"connector = 'kafka', bootstrap_servers = '{self._events.broker}'"
        sink = f"connector = 'iceberg', namespace = 'soak', infer_schema = 'true', {UPKEEP}"
        lake.apply(f"""
            CREATE TABLE events_source (id BIGINT)
            WITH ({kafka}, topic = '{self._events.name}', format = 'json');
            CREATE TABLE orders_source (id BIGINT, status TEXT, total BIGINT, PRIMARY KEY (id))
            WITH ({kafka}, topic = '{self._changes.name}', format = 'debezium_json');
            CREATE TABLE events_sink WITH ({sink}, table = 'events');
            CREATE TABLE orders_sink WITH ({sink}, table = 'orders');
            CREATE STREAMING PIPELINE events_in AS
            INSERT INTO events_sink SELECT * FROM events_source;
            CREATE STREAMING PIPELINE orders_in AS
            INSERT INTO orders_sink SELECT * FROM orders_source;
            CREATE MATERIALIZED VIEW soak.revenue AS
            SELECT status, sum(total) AS total FROM soak.orders GROUP BY status;
            CREATE MATERIALIZED VIEW soak.digits AS
            SELECT id % 10 AS digit, count(*) AS events FROM soak.events GROUP BY id % 10;
        """)

    def produce_round(self) -> None:
        partition = self._chance.randrange(PARTITIONS)
        for topic, make in ((self._events, self._event), (self._changes, self._change)):
            values = [make(partition) for _ in range(RECORDS_PER_ROUND)]
            topic.produce(values, partition, self._producer)
            self.records += len(values)

    def _event(self, partition: int) -> object:
        offset = self._next_offsets[partition]
        self._next_offsets[partition] += 1
        if self._chance.random() < 0.005:
            self._broken.append((partition, offset))
            return b"{broken"
        self._event_ids.append(len(self._event_ids))
        return {"id": self._event_ids[-1]}

    def _change(self, partition: int) -> object:
        key = self._chance.randrange(partition, ORDER_KEYS, PARTITIONS)
        exists = self._orders.pop(key, None) is not None
        if exists and self._chance.random() < 0.2:
            return {"op": "d", "before": {"id": key}, "after": None}
        status, total = self._chance.choice(STATUSES), self._chance.randrange(10_000)
        self._orders[key] = (status, total)
        after = {"id": key, "status": status, "total": total}
        return {"op": "u" if exists else "c", "before": None, "after": after}

    def violations(self, lake: Lake) -> list[str]:
        """How a drained lake differs from what was produced."""
        revenue: Counter[str] = Counter()
        for status, total in self._orders.values():
            revenue[status] += total
        expected: dict[str, tuple[list[str], list[tuple[object, ...]]]] = {
            "events": (["id"], [(number,) for number in self._event_ids]),
            "orders": (["id", "status", "total"], [(k, *row) for k, row in self._orders.items()]),
            "revenue": (["status", "total"], [*revenue.items()]),
            "digits": (["digit", "events"], [*Counter(n % 10 for n in self._event_ids).items()]),
        }
        differences = []
        for table, (columns, rows) in expected.items():
            found = lake.pyiceberg(f"soak.{table}", *columns)
            differences += _difference(
                table, [tuple(row[c] for c in columns) for row in found], rows
            )
        letters = lake.jsonl("dlq", "list", "events_in", "--limit", self.records)
        places = [(letter["partition"], letter["offset"]) for letter in letters]
        return differences + _difference("dead letters", places, self._broken)


def _difference(name: str, found: Sequence[object], expected: Sequence[object]) -> list[str]:
    lost, extra = Counter(expected) - Counter(found), Counter(found) - Counter(expected)
    return [
        f"{name}: {rows.total()} {fault}, such as {next(iter(rows))}"
        for fault, rows in (("lost", lost), ("doubled or wrong", extra))
        if rows
    ]
