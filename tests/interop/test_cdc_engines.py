"""Keyed tables beside the real thing: Debezium on PostgreSQL, Spark and Trino."""

import json
import os
import random
import signal
import subprocess
import sys
from contextlib import closing
from decimal import Decimal

import psycopg2
import pytest
from psycopg2.extras import RealDictCursor

from stack import services, trino
from stack.processes import Processes, wait_until
from support import changes, servers
from support.changes import Feed, change, comparable
from support.kafka import Topic
from support.lake import Lake, finish

pytestmark = pytest.mark.heavy

KEYS = 60
# Columns that every engine prints alike as JSON.
QUERIES = {
    "customers": "id, name, email, tier",
    "docs": "id, title, body, tags",
    "evolving": "id, hits, region",
    "order_lines": "order_id, line_no, sku, qty",
    "scratch": "id, v",
}


@pytest.fixture
def own_processes():
    with servers.scratch_folder() as folder:
        started = Processes(folder)
        yield started
        started.stop_all()


@pytest.fixture
def python_path(pytestconfig):
    return {"PYTHONPATH": os.pathsep.join(map(str, pytestconfig.getini("pythonpath")))}


@pytest.fixture
def shared_lake(tmp_path, postgres):
    """A folder whose catalog Spark can open."""
    return Lake(tmp_path, str(tmp_path / "lake"), postgres)


def start_spark(lake, python_path, statements):
    return subprocess.Popen(
        [sys.executable, "-m", "support.spark", lake.catalog_url, lake.location, *statements],
        env=os.environ | python_path,
        stdout=subprocess.PIPE,
        stderr=(lake.folder / "spark.log").open("w"),
        text=True,
    )


def results(lake, spark):
    done = finish(spark)
    assert done.returncode == 0, (lake.folder / "spark.log").read_text()[-4000:]
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("[")]


def deliver_captures(lake, suffix):
    """Merges the first records alone, so that later ones delete by position or stay unmerged."""
    for table in QUERIES:
        changes.define(lake, table, changes.COLUMNS[table])
        feed, messages = Feed(lake, table), changes.captured("json-schemaless", table)
        feed.send(*messages[:4])
        lake.run("compact", f"shop.{table}")
        feed.send(*messages[4:])
        if not suffix:
            lake.run("compact", f"shop.{table}")
    changes.define(lake, "many", "id INT, PRIMARY KEY (id)")
    feed = Feed(lake, "many")
    for batch in ([change("c", id, id=id) for id in range(50)], [change("d", 50, id=7)]):
        feed.send(*batch)
        lake.run("compact", "shop.many")
    assert lake.table("shop.many").current_snapshot().summary["total-delete-files"] == "1"

    cases = {f"SELECT id FROM shop.many{suffix} ORDER BY 1": [[n] for n in range(50) if n != 7]}
    for table, columns in QUERIES.items():
        rows = changes.expected("json-schemaless", table)
        query = f"SELECT {columns} FROM shop.{table}{suffix} ORDER BY 1, 2"
        cases[query] = [[row[name] for name in columns.split(", ")] for row in rows]
    return cases


@pytest.mark.parametrize("suffix", ["", "_live"], ids=["merged", "live"])
def test_spark_reads_the_tables_and_the_published_views(shared_lake, python_path, suffix):
    cases = deliver_captures(shared_lake, suffix)
    spark = start_spark(shared_lake, python_path, ["USE frazil", *cases])
    assert results(shared_lake, spark)[1:] == list(cases.values())


@pytest.mark.parametrize("suffix", ["", "_live"], ids=["merged", "live"])
def test_trino_reads_the_tables_and_the_printed_views(shared_lake, own_processes, suffix):
    cases = deliver_captures(shared_lake, suffix)
    address = trino.start(own_processes, trino.folder_catalog(shared_lake.folder / "trino"))
    for table in [*QUERIES, "many"]:
        for name in (f"shop.{table}", f"shop.{table}_changelog"):
            trino.register(address, name, shared_lake.table(name).metadata_location)
        views = shared_lake.sql(f"SHOW CREATE VIEW shop.{table}_live")
        trino.query(address, next(v["statement"] for v in views if v["dialect"] == "trino"))
    assert [trino.query(address, query) for query in cases] == list(cases.values())


def test_compaction_beside_sparks_rewrites_leaves_exact_rows(shared_lake, python_path):
    lake, chance, model, lsn = shared_lake, random.Random(1), {}, 0
    changes.define(lake, "orders", "id INT, total INT, PRIMARY KEY (id)")
    feed = Feed(lake, "orders")

    def merge_changes(ids):
        nonlocal lsn
        batch = []
        for id in ids:
            lsn += 1
            model[id] = None if chance.random() < 0.2 else lsn
            batch.append(change("u" if model[id] else "d", lsn, id=id, total=lsn))
        feed.send(*batch)
        lake.run("compact", "shop.orders")

    merge_changes(range(2000))
    rewrite = """CALL frazil.system.rewrite_data_files(table => 'shop.orders',
        options => map('rewrite-all', 'true', 'partial-progress.enabled', 'true'))"""
    spark = start_spark(lake, python_path, [rewrite] * 25)
    try:
        while spark.poll() is None:
            # A merge of new keys alone lets Spark's rewrite through; one with deletes stops it.
            merge_changes(chance.sample(range(2000), 5) if chance.random() < 0.4 else [10**6 + lsn])
    finally:
        rewritten = [rows[0][0] for rows in results(lake, spark)]
    assert any(rewritten)

    expected = [{"id": id, "total": total} for id, total in sorted(model.items()) if total]
    assert comparable(lake.pyiceberg("shop.orders")) == expected
    assert comparable(lake.duckdb("shop.orders")) == expected


class Workload:
    """Two connections whose transactions interleave in the log. Each has half of the keys."""

    def __init__(self, url):
        self.chance = random.Random(os.environ.get("CDC_SEEDS"))
        self.connections = [psycopg2.connect(url) for _ in range(2)]

    def alone(self, statement):
        with self.connections[0] as connection:
            cursor = connection.cursor(cursor_factory=RealDictCursor)
            cursor.execute(statement)
            return cursor.description and [dict(row) for row in cursor.fetchall()]

    def run(self, statements):
        for _ in range(statements):
            half = self.chance.randrange(2)
            connection = self.connections[half]
            connection.cursor().execute(self.any_statement(half))
            if (ending := self.chance.random()) < 0.3:
                (connection.rollback if ending < 0.03 else connection.commit)()
        for connection in self.connections:
            connection.commit()

    def any_statement(self, half):
        id, other = (self.chance.randrange(half, KEYS, 2) for _ in range(2))
        price = Decimal(self.chance.randrange(-(10**6), 10**6)) / 100
        body = self.chance.randbytes(self.chance.choice([4, 1500, 1500])).hex()
        insert = f"INSERT INTO items VALUES ({id}, {price}, '{body}') ON CONFLICT DO NOTHING"
        return self.chance.choice(
            [
                *[insert, f"UPDATE items SET price = {price} WHERE id = {id}"] * 3,
                f"UPDATE items SET body = '{body}' WHERE id = {id}",
                f"UPDATE items SET price = price + 1 WHERE id % 10 = {id % 10}",
                f"DELETE FROM items WHERE id = {id}",
                f"UPDATE items SET id = {other} WHERE id = {id}"
                f" AND NOT EXISTS (SELECT FROM items WHERE id = {other})",
            ]
        )

    def close(self):
        for connection in self.connections:
            connection.close()


def test_live_debezium_ends_equal_to_postgresql(lake, broker, own_processes, python_path):
    url = servers.new_database(services.postgres(own_processes, ["-c", "wal_level=logical"]))
    topic, offsets = Topic(broker, partitions=4), own_processes.folder / "offsets"
    changes.define(lake, "items", broker=broker, topic=topic.name)
    command = [sys.executable, "-m", "support.debezium", url, broker, topic.name, offsets]

    def catch_up(database, mark):
        """Waits for a row that is written last, and for all that came before it."""
        database.alone(f"INSERT INTO items VALUES ({mark})")
        expected = database.alone("SELECT * FROM items ORDER BY id")

        def has_arrived():
            assert own_processes.pid("debezium"), own_processes.folder / "debezium.log"
            lake.run("ingest", "items")
            if not lake.catalog().table_exists("shop.items"):
                return False
            lake.run("compact", "shop.items")
            return comparable(lake.pyiceberg("shop.items")) == expected

        wait_until("the table to equal the database", has_arrived, seconds=180)
        assert comparable(lake.duckdb("shop.items")) == expected

    def work(database, rounds):
        for _ in range(rounds):
            database.run(100)
            lake.run("ingest", "items")
            if database.chance.random() < 0.5:
                lake.run("compact", "shop.items")

    with closing(Workload(url)) as database:
        database.alone("""
            CREATE TABLE items (id int PRIMARY KEY, price numeric(12, 2), body text);
            ALTER TABLE items ALTER body SET STORAGE EXTERNAL""")
        database.run(100)
        own_processes.start("debezium", command, python_path)
        catch_up(database, -1)
        work(database, 3)
        catch_up(database, -2)
        early_offsets = offsets.read_bytes()

        work(database, 2)
        database.alone("TRUNCATE items; ALTER TABLE items ADD COLUMN region text")
        work(database, 3)
        database.alone("UPDATE items SET region = 'north' WHERE id % 3 = 0")
        catch_up(database, -3)

        os.kill(own_processes.pid("debezium"), signal.SIGKILL)
        own_processes.stop("debezium")
        offsets.write_bytes(early_offsets)
        own_processes.start("debezium", command, python_path)
        work(database, 6)
        catch_up(database, -4)

    [seen] = lake.sql("""
        SELECT count(*) FILTER (WHERE _op = 't') AS truncates,
               count(*) FILTER (WHERE _other_key IS NOT NULL AND _unchanged IS NOT NULL) AS carries
        FROM shop.items_changelog""")
    assert seen["truncates"] == 2, "the connector did not repeat itself"
    assert seen["carries"] > 0
    assert lake.jsonl("dlq", "list", "items") == []
