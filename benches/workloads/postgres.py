"""A PostgreSQL database: its first copy beside `COPY`, and its changes beside Debezium's engine."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import psycopg2

from benches.harness import (
    MB,
    Bench,
    BenchError,
    Lake,
    Result,
    Stopwatch,
    Usage,
    peers,
    require_agreement,
    run_isolated,
)
from benches.harness.growth import tenfold
from benches.harness.measure import run_command
from stack import services
from stack.processes import Processes, wait_until

ROWS = 5_000_000
CHANGES = 1_000_000
ONE_TRANSACTION = 10_000_000
ROWS_A_TRANSACTION = 100
TABLES = 150
SECONDS = 1200
ORDERS = """CREATE TABLE orders (id bigint PRIMARY KEY, customer int, status text,
                                 total numeric(12,2), placed timestamptz, note text)"""
INSERT = """INSERT INTO orders SELECT i, i % 1000, 'new', i / 100.0, now(), md5(i::text)
            FROM generate_series({}, {}) i"""


def run(bench: Bench) -> Result:
    result = Result("A PostgreSQL database")
    with database() as url:
        lake = bench.lake(f"""
            CREATE TABLE db WITH (connector = 'postgres-cdc', url = '{url}', tables = '*');
            CREATE STREAMING PIPELINE db_in AS INSERT INTO bench."{{table}}" SELECT * FROM db""")
        first_copy(result, lake, url, rows := bench.scaled(ROWS))
        changes(result, lake, url, updates := min(rows, bench.scaled(CHANGES, 100_000)))

        def one_transaction(count: int) -> Usage:
            nonlocal rows
            settle(lake, url)
            execute(url, INSERT.format(rows + 1, rows := rows + count))
            return lake.run("ingest", "db_in")

        size = bench.scaled(ONE_TRANSACTION // 10)
        usage = tenfold(result, "rows in one transaction", size, one_transaction)
        result.at_most("peak memory of one transaction in MB", usage.peak_bytes / MB, 512)
        query = "SELECT count(*), sum(id)::BIGINT FROM {table}"
        stored = peers.read_back(lake.metadata_location("bench.orders_changelog"), query)
        ids = sum(range(rows + 1)) + sum(range(updates + 1))
        require_agreement({"the input": [(rows + updates, ids)], "Frazil": stored})

        execute(url, *(f"CREATE TABLE t{n} (LIKE orders INCLUDING ALL)" for n in range(1, TABLES)))
        settle(lake, url)
        versions = sorted(lake.root.rglob("*.metadata.json"))
        usage = bench.repeated(lambda: lake.run("ingest", "db_in"))
        if sorted(lake.root.rglob("*.metadata.json")) != versions:
            raise BenchError("a run that found nothing committed")
        result.add(f"a run that finds nothing in {TABLES} tables", "Frazil", usage)
        result.at_most("ms of a run that finds nothing", usage.seconds * 1000, 100)
    return result


def settle(lake: Lake, url: str) -> None:
    """A slot decodes from the last record of running transactions that it has passed."""
    for _ in range(3):
        execute(url, "CHECKPOINT")
        lake.run("ingest", "db_in")


def first_copy(result: Result, lake: Lake, url: str, rows: int) -> None:
    execute(url, ORDERS, INSERT.format(1, rows), "VACUUM ANALYZE", "CHECKPOINT")
    psql = services.postgres_programs() / "psql"
    copy, _ = run_command([psql, url, "-o", os.devnull, "-c", "COPY orders TO STDOUT"], os.environ)
    usage, case = lake.run("ingest", "db_in"), f"the first copy of {rows:,} rows"
    result.add(case, "Frazil", usage)
    result.add(case, "COPY", copy)
    result.at_most("the first copy, in times of COPY", usage.seconds / copy.seconds, 2)
    result.at_most("peak memory of the copy in MB", usage.peak_bytes / MB, 512)


def changes(result: Result, lake: Lake, url: str, count: int) -> None:
    execute(
        url,
        "CREATE PUBLICATION debezium FOR TABLE orders",
        "SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')",
        f"""DO $$ BEGIN FOR low IN 1..{count} BY {ROWS_A_TRANSACTION} LOOP
              UPDATE orders SET status = 'paid'
              WHERE id BETWEEN low AND least(low + {ROWS_A_TRANSACTION - 1}, {count});
              COMMIT;
            END LOOP; END $$""",
    )
    usage, case = lake.run("ingest", "db_in"), f"{count:,} updates"
    [theirs], timed = run_isolated(debezium, url, count)
    rate, their_rate = count / usage.seconds, timed / theirs.seconds
    result.add(case, "Frazil", usage, {"changes/s": rate})
    result.add(case, "Debezium", theirs, {"changes/s": their_rate})
    result.at_least("changes a second, in times of Debezium's", rate / their_rate, 5)
    wait_until("Debezium's slot", lambda: drops_slot(url))


def debezium(stopwatch: Stopwatch, url: str, count: int) -> int:
    """Returns how many changes its lap had. It makes them JSON, and writes them nowhere."""
    from jpype import JClass, JProxy
    from pydbzengine import DebeziumEngine

    class Counter:
        """It calls into Java twice a batch, so that Python costs the engine next to nothing."""

        seen = 0
        began, ended = threading.Event(), threading.Event()

        def supportsTombstoneEvents(self) -> bool:
            return True

        def handleBatch(self, records: Any, committer: Any) -> None:
            self.seen += records.size()
            committer.markBatchFinished()
            self.began.set()
            if self.seen >= count:
                self.ended.set()

    properties = {
        "name": "bench",
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "offset.storage": "org.apache.kafka.connect.storage.MemoryOffsetBackingStore",
        "database.hostname": "127.0.0.1",
        "database.port": url.rpartition(":")[2].partition("/")[0],
        "database.user": "frazil",
        "database.password": "unused",
        "database.dbname": "postgres",
        "plugin.name": "pgoutput",
        "slot.name": "debezium",
        "publication.name": "debezium",
        "snapshot.mode": "no_data",
        "topic.prefix": "bench",
        "converter.schemas.enable": "false",
    }
    counter = Counter()
    # This starts the JVM.
    assert DebeziumEngine(properties, counter).consumer
    settings, builder = JClass("java.util.Properties")(), "io.debezium.engine.DebeziumEngine"
    for name, value in properties.items():
        settings.setProperty(name, value)
    engine = JClass(builder).create(JClass("io.debezium.engine.format.Json")).using(settings)
    engine = engine.notifying(JProxy(f"{builder}$ChangeConsumer", inst=counter)).build()
    threading.Thread(target=engine.run, daemon=True).start()
    if not counter.began.wait(SECONDS):
        raise BenchError("Debezium gave no change")
    before = counter.seen
    with stopwatch.lap():
        if not counter.ended.wait(SECONDS):
            raise BenchError(f"Debezium gave {counter.seen} of {count} changes")
    engine.close()
    return count - before


def drops_slot(url: str) -> bool:
    try:
        execute(url, "SELECT pg_drop_replication_slot('debezium')")
    except psycopg2.errors.ObjectInUse:
        return False
    return True


def execute(url: str, *statements: str) -> None:
    with closing(psycopg2.connect(url)) as connection:
        connection.autocommit = True
        for statement in statements:
            connection.cursor().execute(statement)


@contextmanager
def database() -> Iterator[str]:
    """Not in the bench's own folder, which PostgreSQL's user may not enter."""
    with tempfile.TemporaryDirectory(prefix="frazil-bench-", dir="/var/tmp") as folder:
        servers = Processes(Path(folder))
        try:
            settings = ["wal_level=logical", "max_wal_size=8GB", "synchronous_commit=off"]
            url = services.postgres(servers, [f"--{setting}" for setting in settings])
            ready = [str(services.postgres_programs() / "pg_isready"), "--quiet", "--dbname", url]
            wait_until("PostgreSQL", lambda: subprocess.call(ready) == 0)
            yield url
        finally:
            servers.stop_all()
