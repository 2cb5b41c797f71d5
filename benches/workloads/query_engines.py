"""The same queries in four engines, on one table before and after its small files are packed.

Every engine opens the same metadata file. Frazil's time includes starting its process; the
others are running and warm.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from benches.harness import (
    Bench,
    Result,
    Rows,
    Stopwatch,
    Usage,
    clicks,
    median,
    peers,
    require_agreement,
    run_isolated,
)
from stack import trino

EVENTS = 2_000_000
EVENTS_A_FILE = 2_000
WARM_UPS = 2
QUERIES = {
    "group by": "SELECT event_type, country, count(*) AS events, sum(amount) AS amount"
    " FROM {table} GROUP BY event_type, country ORDER BY event_type, country",
    "distinct": "SELECT device, count(DISTINCT user_id) AS users"
    " FROM {table} GROUP BY device ORDER BY device",
    "ten minutes": "SELECT count(*) AS events, max(duration_ms) AS longest"
    " FROM {table} WHERE event_time < TIMESTAMP '2026-01-01 00:10:00'",
}

Timings = dict[str, tuple[Usage, Rows]]


def run(bench: Bench) -> Result:
    count = bench.scaled(EVENTS, at_least=4 * EVENTS_A_FILE)
    lake = bench.lake(clicks.definitions())
    events = clicks.events(count)
    clicks.load_as_small_files(lake, events, EVENTS_A_FILE)
    clicks.require_stored(lake, events)
    ours: Timings = {}
    states = {}
    for state in ("before", "after"):
        if state == "after":
            lake.run("compact", clicks.TABLE, "--force")
        files = int(lake.snapshot(clicks.TABLE)["summary"]["total-data-files"])
        label = f"{state} compaction ({files:,} {'file' if files == 1 else 'files'})"
        states[label] = lake.metadata_location(clicks.TABLE)
        for name, query in QUERIES.items():
            runs = [lake.query(query.format(table=clicks.TABLE)) for _ in range(bench.repeat)]
            ours[f"{name}, {label}"] = median([usage for usage, _ in runs]), runs[0][1]

    engines = {"Frazil": ours}
    if "duckdb" in bench.peers:
        _, engines["DuckDB"] = run_isolated(with_duckdb, states, bench.repeat)
    if "trino" in bench.peers:
        engines["Trino"] = with_trino(bench, states)
    if "spark" in bench.peers:
        _, engines["Spark"] = run_isolated(with_spark, states, bench.repeat, bench.folder())

    result = Result(f"Query times on {count:,} rows")
    for case in ours:
        require_agreement({engine: timings[case][1] for engine, timings in engines.items()})
        for engine, timings in engines.items():
            result.add(case, engine, timings[case][0])
    return result


def time_queries(
    stopwatch: Stopwatch, tables: dict[str, str], repeat: int, execute: Callable[[str], Rows]
) -> Timings:
    timings = {}
    for label, table in tables.items():
        for name, query in QUERIES.items():
            for _ in range(WARM_UPS + repeat):
                with stopwatch.lap():
                    rows = execute(query.format(table=table))
            timings[f"{name}, {label}"] = median(stopwatch.laps[-repeat:]), rows
    return timings


def with_duckdb(stopwatch: Stopwatch, states: dict[str, str], repeat: int) -> Timings:
    tables = {label: peers.iceberg_scan(location) for label, location in states.items()}
    with peers.duckdb_with_iceberg() as session:
        return time_queries(stopwatch, tables, repeat, lambda sql: session.sql(sql).fetchall())


def with_trino(bench: Bench, states: dict[str, str]) -> Timings:
    tables = {label: f"bench.clicks_{number}" for number, label in enumerate(states)}
    with bench.servers() as servers:
        address = trino.start(servers, trino.folder_catalog(bench.folder()), jvm=["-Xmx4G"])
        for label, table in tables.items():
            trino.register(address, table, states[label])
        stopwatch = Stopwatch(servers.pid("trino"))
        return time_queries(stopwatch, tables, bench.repeat, partial(trino.query, address))


def with_spark(stopwatch: Stopwatch, states: dict[str, str], repeat: int, folder: Path) -> Timings:
    tables = {label: f"clicks_{number}" for number, label in enumerate(states)}
    with peers.spark_session(folder) as spark:
        for label, table in tables.items():
            spark.read.format("iceberg").load(states[label]).createTempView(table)
        return time_queries(
            stopwatch, tables, repeat, lambda sql: [tuple(row) for row in spark.sql(sql).collect()]
        )
