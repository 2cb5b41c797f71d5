"""One 10,000-record event in a warm function, as the table's history grows.

Full events are timed just before each milestone. The commits between carry ten records each:
they grow the metadata as much, and spare the disk. One table is never compacted. Another is
compacted on a schedule, and each milestone comes just before a compaction, when it is at its worst.

A scale above 1 enlarges the event, and one below 1 shortens the history.
"""

import binascii
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from benches.harness import (
    Bench,
    Lake,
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
from benches.harness.lake import local_path
from benches.harness.lambda_runtime import KafkaEvents, ingest_function

RECORDS, FILLER_RECORDS = 10_000, 10
COMMITS, PYICEBERG_COMMITS = 10_000, 500
COMMITS_A_COMPACTION = 500
TIMED_EVENTS = 9
# The first event of all warms the process, and is not timed.
FIRST_MILESTONE = 1 + TIMED_EVENTS


class Feed:
    """Delivers events, one commit each."""

    def __init__(
        self,
        deliver: Callable[[bytes], object],
        values: Path,
        compact: Callable[[], object] | None = None,
    ) -> None:
        self._deliver, self._compact = deliver, compact
        self._events = KafkaEvents("clicks")
        self._values = values.read_bytes().splitlines()
        self._commits = 0

    def time_up_to(self, milestone: int, stopwatch: Stopwatch) -> Usage:
        while self._commits < milestone - TIMED_EVENTS:
            if self._compact and self._commits and self._commits % COMMITS_A_COMPACTION == 0:
                self._compact()
            values = self._values[:FILLER_RECORDS] if self._commits else self._values
            self._deliver(self._events.next(values))
            self._commits += 1
        for _ in range(TIMED_EVENTS):
            event = self._events.next(self._values)
            with stopwatch.lap():
                self._deliver(event)
            self._commits += 1
        laps = stopwatch.laps[-TIMED_EVENTS:]
        # The kernel counts CPU time in steps of 10 ms, too coarse for one event.
        return replace(median(laps), cpu_seconds=sum(lap.cpu_seconds for lap in laps) / len(laps))


def run(bench: Bench) -> Result:
    records = bench.scaled(RECORDS, at_least=RECORDS)
    values = clicks.events(records)
    last = min(COMMITS, bench.scaled(COMMITS, at_least=2 * FIRST_MILESTONE))
    milestones = [m for m in (FIRST_MILESTONE, 100, 500, 2000, 5000) if m + TIMED_EVENTS <= last]
    milestones.append(last)
    result = Result(f"One warm Lambda event of {records:,} records")

    for engine, compacts in [("Frazil", False), ("Frazil, compacted", True)]:
        measured = with_frazil(bench, values, milestones, compacts)
        for milestone, (usage, figures) in measured.items():
            result.add(f"commit {milestone:,}", engine, usage, figures)
        growth = measured[last][0].seconds / measured[FIRST_MILESTONE][0].seconds
        result.at_most(f"{engine}: time at commit {last:,} over that at first", growth, 1.3)
    if COMMITS_A_COMPACTION in measured:
        for name, early in measured[COMMITS_A_COMPACTION][1].items():
            what = f"{engine}: {name} at commit {last:,} over those at {COMMITS_A_COMPACTION}"
            result.at_most(what, measured[last][1][name] / early, 1.3)
    first = result.measurements[0].usage.seconds

    if "pyiceberg" in bench.peers:
        reachable = [m for m in milestones if m <= PYICEBERG_COMMITS]
        _, (usages, location) = run_isolated(with_pyiceberg, values, reachable, bench.folder())
        check("PyIceberg", location, values, reachable)
        for milestone, usage in zip(reachable, usages, strict=True):
            result.add(f"commit {milestone:,}", "PyIceberg", usage)
        result.at_most("time over PyIceberg's, at first", first / usages[0].seconds, 0.5)
    return result


def with_frazil(
    bench: Bench, values: Path, milestones: list[int], compacts: bool
) -> dict[int, tuple[Usage, dict[str, float]]]:
    lake = bench.lake(clicks.definitions())
    compact = partial(lake.run, "compact", clicks.TABLE) if compacts else None
    with ingest_function(lake, clicks.PIPELINE) as function:
        feed, stopwatch = Feed(function.invoke, values, compact), Stopwatch(function.pid)
        measured = {m: (feed.time_up_to(m, stopwatch), metadata_figures(lake)) for m in milestones}
    check("Frazil", lake.metadata_location(clicks.TABLE), values, milestones)
    return measured


def with_pyiceberg(
    stopwatch: Stopwatch, values: Path, milestones: list[int], folder: Path
) -> tuple[list[Usage], str]:
    from benches.harness.clicks_in_pyiceberg import append, create_table

    table = create_table(folder)

    def handler(event: bytes) -> None:
        records = (record for run in json.loads(event)["records"].values() for record in run)
        append(table, b"\n".join(binascii.a2b_base64(record["value"]) for record in records))

    feed = Feed(handler, values)
    return [feed.time_up_to(m, stopwatch) for m in milestones], table.metadata_location


def metadata_figures(lake: Lake) -> dict[str, float]:
    metadata = local_path(lake.metadata_location(clicks.TABLE))
    manifest_list = peers.quoted(local_path(lake.snapshot(clicks.TABLE)["manifest-list"]))
    with peers.duckdb_with_iceberg() as session:
        [(manifests,)] = session.execute(
            f"SELECT count(*) FROM read_avro({manifest_list})"
        ).fetchall()
    return {
        "kB of metadata": metadata.stat().st_size / 1000,
        "snapshots": len(json.loads(metadata.read_bytes())["snapshots"]),
        "manifests": manifests,
    }


def check(engine: str, metadata_location: str, values: Path, milestones: list[int]) -> None:
    full_events = 1 + TIMED_EVENTS * len(milestones)
    scan = clicks.json_scan(values)
    sent: Rows = clicks.checksum_of(
        f"""(SELECT e.* FROM {scan} AS e, range({full_events}) UNION ALL
             SELECT e.* FROM (FROM {scan} LIMIT {FILLER_RECORDS}) AS e,
                             range({milestones[-1] - full_events}))"""
    )
    stored = peers.read_back(metadata_location, clicks.CHECKSUM)
    require_agreement({"the input": sent, engine: stored})
