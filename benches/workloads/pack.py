"""Many small files of an append table into few, beside Spark's rewrite_data_files."""

from pathlib import Path

from benches.harness import (
    Bench,
    BenchError,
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

FILES, ROWS_A_FILE = 1_000, 2_000


def run(bench: Bench) -> Result:
    files = bench.scaled(FILES, at_least=10)
    events = clicks.events(files * ROWS_A_FILE)
    case = f"{files:,} files of {files * ROWS_A_FILE:,} rows in all"
    result = Result("Packing small files")

    lake = bench.lake(clicks.definitions())
    clicks.load_as_small_files(lake, events, ROWS_A_FILE)
    ours = bench.repeated_on(lake, "compact", clicks.TABLE)
    clicks.require_stored(lake, events)
    left = int(lake.snapshot(clicks.TABLE)["summary"]["total-data-files"])
    if left > files // 10:
        raise BenchError(f"{left} of {files} files are left")
    result.add(case, "Frazil", ours, {"files left": left})

    if "spark" in bench.peers:
        laps, rows = run_isolated(with_spark, events, files, bench.folder(), 1 + bench.repeat)
        require_agreement(
            {"the input": clicks.checksum_of(clicks.json_scan(events)), "Spark": rows}
        )
        # The first lap is the warm-up.
        result.add(case, "Spark", median(laps[1:]))
        result.at_least("times as fast as Spark", Ratio.of_times(median(laps[1:]), ours), 8)
    return result


def with_spark(stopwatch: Stopwatch, events: Path, files: int, warehouse: Path, laps: int) -> Rows:
    with peers.spark_session(warehouse) as spark:
        rows = spark.read.schema(clicks.COLUMN_LIST).json(str(events))
        rows.repartitionByRange(files, "event_time").writeTo(f"peer.{clicks.TABLE}").create()
        [(start,)] = spark.sql(f"SELECT snapshot_id FROM peer.{clicks.TABLE}.snapshots").collect()
        for _ in range(laps):
            spark.sql(f"CALL peer.system.rollback_to_snapshot('{clicks.TABLE}', {start})")
            with stopwatch.lap():
                [done] = spark.sql(
                    f"CALL peer.system.rewrite_data_files('{clicks.TABLE}')"
                ).collect()
            if done.rewritten_data_files_count != files:
                raise BenchError(f"Spark rewrote {done.rewritten_data_files_count} files")
    return peers.read_back(peers.spark_metadata_location(warehouse, clicks.TABLE), clicks.CHECKSUM)
