"""Materialized views, refreshed by the real binary, against answers that Frazil did not compute."""

import json
import random
import signal
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from benches.harness import require_agreement
from benches.harness.peers import duckdb_session, quoted
from support import events
from support.lake import finish

REPOSITORY = Path(__file__).resolve().parents[2]
PUBLIC = REPOSITORY.parent / "shared/data/public/apache-flink-connector-kafka"
START_MS = 1_767_225_600_000
HOURS_MS = 3 * 3_600_000

# What each topic of examples/demo.sql holds, in DuckDB's types.
TOPICS = {
    "activity": "user_id: 'TEXT', event_type: 'TEXT', timestamp: 'TIMESTAMP', order_id: 'BIGINT'",
    "sensors": "sensor_type: 'TEXT', timestamp: 'TIMESTAMP', reading: 'DOUBLE',"
    " location: 'STRUCT(facility TEXT)'",
    "orders": "id: 'BIGINT', after: 'STRUCT(status TEXT, total DECIMAL(12, 2))', op: 'TEXT',"
    " ts_ms: 'BIGINT'",
}
# The views of examples/demo.sql, as DuckDB's queries over the records themselves.
EXAMPLE_VIEWS = {
    "hourly_user_activity": "SELECT date_trunc('hour', timestamp), event_type, count(*)"
    " FROM activity GROUP BY ALL",
    "sensor_stats": "SELECT date_trunc('hour', timestamp), sensor_type, location.facility,"
    " count(*), avg(reading), min(reading), max(reading) FROM sensors GROUP BY ALL",
    "activity_per_minute": "SELECT date_trunc('minute', timestamp) AS start,"
    " start + INTERVAL 1 MINUTE, count(*), count(DISTINCT user_id) FROM activity GROUP BY start",
    "order_views": "SELECT a.timestamp, a.user_id, a.order_id, o.after.status FROM activity a"
    " JOIN orders o ON a.order_id = o.id AND o.op <> 'd' AND o.ts_ms = (SELECT max(ts_ms)"
    " FROM orders WHERE id = a.order_id AND ts_ms <= epoch_ms(a.timestamp))",
    "revenue": "SELECT after.status, count(*), sum(after.total) FROM (FROM orders"
    " QUALIFY ts_ms = max(ts_ms) OVER (PARTITION BY id)) WHERE op <> 'd' GROUP BY ALL",
}


def any_time(chance):
    """Records come in no order of time, so most are late."""
    moment = datetime.fromtimestamp((START_MS + chance.randrange(HOURS_MS)) / 1000, UTC)
    return moment.replace(tzinfo=None).isoformat(timespec="milliseconds")


def activity(chance, _):
    return {
        "user_id": chance.choice([None, "u1", "u2", "u3"]),
        "event_type": chance.choice([None, "page_view", "search"]),
        "timestamp": any_time(chance),
        "order_id": chance.choice([None, *range(40)]),
    }


def sensor(chance, _):
    return {
        "sensor_type": chance.choice(["heat", "damp"]),
        "timestamp": any_time(chance),
        "location": chance.choice([None, {"facility": "north"}, {"facility": "south"}]),
        "reading": chance.choice([None, chance.uniform(-50, 50), chance.uniform(0, 1)]),
    }


def order_change(chance, number):
    key, at_ms = chance.randrange(40), START_MS + number * 10_000
    row = {
        "id": key,
        "status": chance.choice([None, "new", "paid", "sent"]),
        "total": chance.randrange(100_000) / 100,
    }
    op, before, after = ("d", {"id": key}, None) if chance.random() < 0.2 else ("u", None, row)
    source = {"connector": "postgresql", "ts_ms": at_ms, "lsn": number}
    return {"id": key, "op": op, "before": before, "after": after, "source": source, "ts_ms": at_ms}


def append_lines(path, records):
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def answer_of_duckdb(folder, query):
    with duckdb_session() as session:
        for topic, columns in TOPICS.items():
            records = f"read_json({quoted(folder / topic)}, format = 'nd', columns = {{{columns}}})"
            session.execute(f"CREATE VIEW {topic} AS FROM {records}")
        return session.execute(f"FROM ({query}) ORDER BY ALL").fetchall()


def test_duckdb_gives_the_same_answers_for_the_example_views(lake):
    lake = replace(lake, variables={"FRAZIL_DEMO_BROKERS": events.NO_BROKER})
    lake.run("apply", REPOSITORY / "examples/demo.sql")
    chance = random.Random(1)
    for turn in range(3):
        for topic, record in zip(TOPICS, [activity, sensor, order_change], strict=True):
            numbers = range(300 * turn, 300 * (turn + 1))
            append_lines(lake.folder / topic, [record(chance, number) for number in numbers])
            lake.run("ingest", f"demo_{topic}", "--file", topic)
        lake.run("compact", "--force")
        report = lake.run("refresh")
        assert report.count("incrementally" if turn else "in full") == len(EXAMPLE_VIEWS), report

        for view, query in EXAMPLE_VIEWS.items():
            stored = lake.duckdb(f"demo.{view}", "FROM {table} ORDER BY ALL")
            rows = [tuple(row.values()) for row in stored]
            require_agreement({"DuckDB": answer_of_duckdb(lake.folder, query), view: rows})
            assert len(lake.pyiceberg(f"demo.{view}")) == len(rows)


@pytest.mark.skipif(not PUBLIC.exists(), reason="needs the Debezium test file of Apache Flink")
def test_the_weights_of_flinks_debezium_file_add_up_as_in_flink(lake):
    lake.apply(f"""
        CREATE TABLE changes (id INT, name TEXT, description TEXT, weight FLOAT, PRIMARY KEY (id))
        WITH (connector = 'kafka', bootstrap_servers = '{events.NO_BROKER}', topic = 'products',
              format = 'debezium_json');
        CREATE STREAMING PIPELINE products_in AS INSERT INTO shop.products SELECT * FROM changes;
        CREATE MATERIALIZED VIEW shop.weights AS
        SELECT name, SUM(weight) AS weight FROM shop.products GROUP BY name;
    """)
    lake.run("refresh")
    lines = (PUBLIC / "debezium-data-schema-exclude.txt").read_text().splitlines()
    # The snapshot, then each later change by itself.
    for count in range(9, len(lines) + 1):
        (lake.folder / "topic").write_text("\n".join(lines[:count]) + "\n")
        lake.run("ingest", "products_in", "--file", "topic")
        lake.run("compact", "shop.products", "--force")
        assert "incrementally" in lake.run("refresh", "shop.weights")

    assert {row["name"]: round(row["weight"], 3) for row in lake.pyiceberg("shop.weights")} == {
        "scooter": 3.140,
        "car battery": 8.100,
        "12-pack drill bits": 0.800,
        "hammer": 2.625,
        "rocks": 5.100,
        "jacket": 0.600,
        "spare tire": 22.200,
    }


def define_totals(lake):
    """The average takes a helper table, so that a refresh makes two commits."""
    events.define(lake)
    lake.apply("""
        CREATE MATERIALIZED VIEW app.totals AS
        SELECT id % 2 AS parity, count(*) AS n, avg(id) AS mean FROM app.events GROUP BY 1;
    """)


def assert_totals(lake, count):
    """For the ids below `count`, which is even."""
    rows = sorted(tuple(row.values()) for row in lake.pyiceberg("app.totals"))
    assert rows == [(parity, count / 2, count / 2 - 1 + parity) for parity in (0, 1)]


def test_racing_refreshes_count_nothing_twice(lake):
    define_totals(lake)
    for start in range(0, 40, 10):
        lake.run(*events.delivery(lake, range(start, start + 10)))
        racers = [lake.start("refresh") for _ in range(3)]
        for result in map(finish, racers):
            assert result.returncode == 0, result.stderr
        assert_totals(lake, start + 10)


def test_a_killed_refresh_counts_nothing_twice(lake):
    define_totals(lake)
    lake.run("refresh")
    files = Path(lake.location)
    killed = 0
    # Each run is killed once it has written one file more than the run before.
    for turn in range(8):
        lake.run(*events.delivery(lake, range(10 * turn, 10 * turn + 10)))
        before = len(list(files.rglob("*")))
        refresh = lake.start("refresh")
        while refresh.poll() is None and len(list(files.rglob("*"))) <= before + turn:
            time.sleep(0.001)
        refresh.kill()
        killed += finish(refresh).returncode == -signal.SIGKILL
        assert "in full" not in lake.run("refresh")
        assert_totals(lake, 10 * turn + 10)
    assert killed > 0


def test_with_no_new_input_a_refresh_needs_no_data_and_commits_nothing(lake):
    define_totals(lake)
    lake.run(*events.delivery(lake, range(10)))
    lake.run("refresh")
    before = lake.table("app.totals").metadata_location
    data = list(Path(lake.location).rglob("*.parquet"))
    assert data
    for file in data:
        file.unlink()
    assert "up to date" in lake.run("refresh")
    assert lake.table("app.totals").metadata_location == before


@pytest.mark.parametrize("changed", ["app.events", "app.totals"])
def test_a_view_is_recomputed_after_another_engine_deletes_rows(lake, changed):
    define_totals(lake)
    lake.run(*events.delivery(lake, range(10)))
    lake.run("refresh")
    lake.table(changed).delete("id >= 6" if changed == "app.events" else "parity = 1")
    report = lake.run("refresh")
    assert "in full" in report
    assert "another engine" in report
    assert_totals(lake, 6 if changed == "app.events" else 10)


def test_a_view_is_described_replaced_and_dropped(lake):
    define_totals(lake)
    lake.run(*events.delivery(lake, range(10)))

    def describe():
        return json.loads(lake.sql("DESCRIBE MATERIALIZED VIEW app.totals")[0]["result"])

    lake.run("sql", "REFRESH MATERIALIZED VIEW app.totals")
    assert (describe()["strategy"], describe()["is_current"]) == ("incremental", True)
    lake.apply(
        "CREATE OR REPLACE MATERIALIZED VIEW app.totals AS"
        " SELECT id FROM app.events ORDER BY id DESC LIMIT 1"
    )
    assert (describe()["strategy"], describe()["reason"]) == ("full", "it has LIMIT or OFFSET")
    lake.run("refresh")
    assert lake.pyiceberg("app.totals") == lake.duckdb("app.totals") == [{"id": 9}]
    lake.run("sql", "DROP MATERIALIZED VIEW app.totals")
    assert lake.catalog().list_tables("app") == [("app", "events")]
