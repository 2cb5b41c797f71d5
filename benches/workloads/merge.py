"""Random changes merged into a keyed table, beside Spark's MERGE with merge-on-read."""

from pathlib import Path

from benches.harness import (
    Bench,
    Lake,
    Ratio,
    Result,
    Rows,
    Stopwatch,
    Usage,
    median,
    orders,
    peers,
    require_agreement,
    run_isolated,
)

ROWS = 5_000_000


def run(bench: Bench) -> Result:
    count = bench.scaled(ROWS, at_least=1_000)
    files = [orders.inserts(count), orders.changes(count // 10, range(count))]
    case = f"{count // 10:,} random changes into {count:,} rows"
    result = Result("Merging changes")
    large = orders.merged_lake(bench, files[0])
    restore_large = bench.restorer(large)
    ours = with_frazil(bench, large, files)
    restore_large()
    result.add(case, "Frazil", ours)
    if "spark" in bench.peers:
        laps, rows = run_isolated(with_spark, files, bench.folder(), 1 + bench.repeat)
        require_agreement({"the input": orders.final_rows(files), "Spark": rows})
        # The first lap is the warm-up.
        result.add(case, "Spark", median(laps[1:]))
        result.at_least("times as fast as Spark", Ratio.of_times(median(laps[1:]), ours), 12)

    recent, seconds = count // 100, []
    few = orders.inserts(count // 10)
    for rows_before, inserts, lake in [
        (count // 10, few, orders.merged_lake(bench, few)),
        (count, files[0], large),
    ]:
        keys = range(rows_before - recent, rows_before)
        usage = with_frazil(bench, lake, [inserts, orders.changes(recent, keys)])
        result.add(f"{recent:,} changes of recent keys into {rows_before:,} rows", "Frazil", usage)
        seconds.append(usage.seconds)
    result.at_most("recent keys, time for ten times the table", seconds[1] / seconds[0], 2)
    return result


def with_frazil(bench: Bench, lake: Lake, files: list[Path]) -> Usage:
    """The lake has the rows of the first file."""
    lake.run("ingest", orders.PIPELINE, "--file", files[1])
    usage = bench.repeated_on(lake, "compact", orders.TABLE)
    stored = peers.read_back(lake.metadata_location(orders.TABLE), orders.CHECKSUM)
    require_agreement({"the input": orders.final_rows(files), "Frazil": stored})
    return usage


def with_spark(stopwatch: Stopwatch, files: list[Path], warehouse: Path, laps: int) -> Rows:
    """Like Frazil, it starts from changes that are in an Iceberg table already."""
    row = f"STRUCT<{orders.COLUMN_LIST}>"
    values = ", ".join(f"c.{name}" for name in orders.COLUMNS)
    with peers.spark_session(warehouse) as spark:
        reader = spark.read.schema(f"before {row}, after {row}, op STRING, ts_ms BIGINT")
        rows = reader.json(str(files[0])).select("after.*")
        table = f"peer.{orders.TABLE}"
        rows.writeTo(table).tableProperty("write.merge.mode", "merge-on-read").create()
        changes = reader.json(str(files[1])).selectExpr("nvl(after, before) AS r", "op", "ts_ms")
        changes.select("r.*", "op", "ts_ms").writeTo("peer.bench.changes").create()
        [(start,)] = spark.sql(f"SELECT snapshot_id FROM {table}.snapshots").collect()
        for _ in range(laps):
            spark.sql(f"CALL peer.system.rollback_to_snapshot('{orders.TABLE}', {start})")
            with stopwatch.lap():
                spark.sql(f"""
                    MERGE INTO {table} t USING (
                        SELECT * FROM (
                            SELECT *, row_number() OVER (PARTITION BY id ORDER BY ts_ms DESC) AS n
                            FROM peer.bench.changes
                        ) WHERE n = 1
                    ) c ON t.id = c.id
                    WHEN MATCHED AND c.op = 'd' THEN DELETE
                    WHEN MATCHED THEN UPDATE SET *
                    WHEN NOT MATCHED AND c.op <> 'd' THEN
                        INSERT ({", ".join(orders.COLUMNS)}) VALUES ({values})""")
    return peers.read_back(peers.spark_metadata_location(warehouse, orders.TABLE), orders.CHECKSUM)
