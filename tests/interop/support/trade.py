"""The customers of examples/shop, who keep writing to its database and its topic."""

import json
import random
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from .kafka import Topic
from .lake import Row
from .source_server import Database

PROJECT = Path(__file__).parents[3] / "examples/shop"
COUNTRIES = ["DE", "FR", "GB", "US", "BR"]
OPENING = datetime(2026, 1, 1, tzinfo=UTC)


class Trade:
    """Round N ends with the order N, so a mirror that has that order has the whole round."""

    def __init__(self, database: Database, topic: Topic) -> None:
        self.database, self._topic, self._producer = database, topic, topic.producer()
        self._chance = random.Random(1)
        database.rows((PROJECT / "database.psql").read_text())
        self.last_order: int = database.value("SELECT max(id) FROM orders")
        lines = (PROJECT / "clicks.jsonl").read_text().splitlines()
        self.clicks: list[Row] = [json.loads(line) for line in lines]
        topic.produce(self.clicks)

    @contextmanager
    def flowing(self) -> Iterator[None]:
        """At least one round comes after the block."""
        is_over = threading.Event()

        def flow() -> None:
            self.round()
            while not is_over.wait(0.4):
                self.round()
            self.round()

        with ThreadPoolExecutor(1) as pool:
            flowed = pool.submit(flow)
            try:
                yield
            finally:
                is_over.set()
            flowed.result()

    def round(self) -> None:
        chance, number = self._chance, self.last_order + 1
        customer = chance.randint(1, 20)
        self.database.rows(f"""
            INSERT INTO customers VALUES ({number}, 'mailbox_{number}@example.net', 'US');
            INSERT INTO payment_cards VALUES ({number}, 'cardtoken_{number}');
            UPDATE payment_cards SET token = 'cardtoken_{number}' WHERE customer_id = {customer};
            UPDATE customers SET country = '{chance.choice(COUNTRIES)}',
                                 email = 'mailbox_{number}@example.org' WHERE id = {customer};
            UPDATE orders SET status = '{chance.choice(["paid", "cancelled"])}', total = total + 7
            WHERE id = {chance.randrange(number)};
            DELETE FROM orders WHERE id = {chance.randrange(number)};
            INSERT INTO orders VALUES ({number}, {chance.choice([customer, number])}, 'new',
                                       {chance.randrange(30_000)} / 100.0)""")
        clicks = [self._click(kind) for kind in ("page_view", "Page View", "add_to_cart")]
        self._topic.produce(clicks, producer=self._producer)
        self.clicks += clicks
        self.last_order = number

    def _click(self, kind: str) -> Row:
        """Times come in no order, so that late clicks join visits together."""
        chance = self._chance
        skus = chance.sample(["tea", "pot", "cup"], chance.randint(0, 3))
        items = [{"sku": sku, "quantity": chance.randint(1, 5)} for sku in skus]
        return {
            "type": kind,
            "customer_id": chance.randint(1, 4),
            "clicked_at": (OPENING + timedelta(minutes=chance.randrange(24 * 60))).isoformat(),
            "url": "/",
            "items": items if kind == "add_to_cart" else None,
        }
