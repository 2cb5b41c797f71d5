"""A file of JSON events into a committed table."""

from pathlib import Path

from benches.harness import (
    MB,
    Bench,
    Ratio,
    Result,
    Rows,
    Stopwatch,
    clicks,
    median,
    peers,
    require_agreement,
    run_isolated,
)
from benches.harness.result import throughput

EVENTS = 2_000_000


def run(bench: Bench) -> Result:
    count = bench.scaled(EVENTS)
    events = clicks.events(count)
    size = events.stat().st_size
    case = f"{count:,} events, {size / MB:,.0f} MB"
    result = Result("JSON to a committed table")

    lakes = [bench.lake(clicks.definitions()) for _ in range(bench.repeat)]
    ours = median([lake.run("ingest", clicks.PIPELINE, "--file", events) for lake in lakes])
    result.add(case, "Frazil", ours, throughput(size, ours))
    result.at_most("Frazil's peak memory in MB", ours.peak_bytes / MB, 512)
    answers = {
        "the input": clicks.checksum_of(clicks.json_scan(events)),
        "Frazil": peers.read_back(lakes[-1].metadata_location(clicks.TABLE), clicks.CHECKSUM),
    }

    for key, name, load, goal in [
        ("pyiceberg", "PyIceberg", with_pyiceberg, 2),
        ("duckdb", "DuckDB, no table", with_duckdb, 1),
        ("spark", "Spark", with_spark, 4),
    ]:
        if key in bench.peers:
            # The first lap is the warm-up.
            folders = [bench.folder() for _ in range(1 + bench.repeat)]
            laps, answers[name] = run_isolated(load, events, folders)
            usage = median(laps[1:])
            result.add(case, name, usage, throughput(size, usage))
            result.at_least(f"times as fast as {name}", Ratio.of_times(usage, ours), goal)
    require_agreement(answers)
    return result


def with_pyiceberg(stopwatch: Stopwatch, events: Path, folders: list[Path]) -> Rows:
    from benches.harness.clicks_in_pyiceberg import append, create_table

    for folder in folders:
        table = create_table(folder)
        with stopwatch.lap():
            append(table, events)
    return peers.read_back(table.metadata_location, clicks.CHECKSUM)


def with_duckdb(stopwatch: Stopwatch, events: Path, folders: list[Path]) -> Rows:
    """Bare Parquet: DuckDB commits to no catalog that runs without a server."""
    with peers.duckdb_session() as session:
        session.execute("SET preserve_insertion_order = false")
        for folder in folders:
            output = peers.quoted(folder / "clicks.parquet")
            with stopwatch.lap():
                session.execute(
                    f"COPY (FROM {clicks.json_scan(events)}) TO {output}"
                    " (COMPRESSION zstd, COMPRESSION_LEVEL 1)"
                )
    return clicks.checksum_of(f"read_parquet({output})")


def with_spark(stopwatch: Stopwatch, events: Path, folders: list[Path]) -> Rows:
    warehouse = folders[0]
    with peers.spark_session(warehouse) as spark:
        for number in range(len(folders)):
            table = f"bench.clicks_{number}"
            spark.sql(f"CREATE TABLE peer.{table} ({clicks.COLUMN_LIST}) USING iceberg")
            with stopwatch.lap():
                rows = spark.read.schema(clicks.COLUMN_LIST).json(str(events))
                rows.writeTo(f"peer.{table}").append()
    return peers.read_back(peers.spark_metadata_location(warehouse, table), clicks.CHECKSUM)
