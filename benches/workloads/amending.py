"""A rewind of the same records, and an erasure of one row, in a table and in ten times that table.

Both should cost by the files that they touch. Erasing rows all over a table touches every file.
"""

from datetime import UTC, datetime
from hashlib import md5
from pathlib import Path
from uuid import UUID

from benches.harness import MB, Bench, Result, Stopwatch, clicks, peers, require_agreement
from benches.harness.lake import Lake
from benches.harness.measure import run_isolated
from benches.workloads.pull import PARTITIONS, produce
from stack import services
from support.kafka import Topic

SIZES = (1_000_000, 10_000_000)
REWOUND = 200_000
LIMIT_MB = 1_000
TABLE = "bench.clicks"
KEYED = "clicks_sink (PRIMARY KEY (event_id)) WITH ('write.upsert.enabled' = 'true', "


def run(bench: Bench) -> Result:
    result = Result("Rewinding and erasing")
    with bench.servers() as servers:
        broker = services.broker(servers)
        for kind in ("append", "keyed"):
            for size in map(bench.scaled, SIZES):
                measure(bench, result, Topic(broker, PARTITIONS), kind, size)
    peak = max(one.usage.peak_bytes for one in result.measurements if one.engine == "Frazil")
    result.at_most("peak memory in MB", peak / MB, LIMIT_MB)
    return result


def measure(bench: Bench, result: Result, topic: Topic, kind: str, size: int) -> None:
    definitions = " ".join(clicks.definitions(topic.broker, topic.name).split())
    lake = bench.lake(
        definitions.replace("clicks_sink WITH (", KEYED) if kind == "keyed" else definitions
    )
    old, new = clicks.events(size), clicks.events(min(REWOUND, size), first=size)
    lake.run("ingest", clicks.PIPELINE, "--file", old)
    lake.run("compact", TABLE)
    began, lines = datetime.now(UTC).isoformat(), new.read_bytes().splitlines()
    produce(topic.producer(queue_buffering_max_messages=REWOUND), topic.name, lines)
    lake.run("ingest", clicks.PIPELINE)
    lake.run("compact", TABLE)

    table = f"{kind} table of {size:,} rows"
    usage = lake.run("rewind", clicks.PIPELINE, "--to", began)
    result.add(f"rewind of {len(lines):,} records, {table}", "Frazil", usage)
    lake.run("compact", TABLE)
    clicks.require_stored(lake, old)

    # The keys are random, so no file can be skipped by its bounds.
    one = f"event_id = '{UUID(md5(str(size // 2).encode()).hexdigest())}'"
    restore = bench.restorer(lake)
    result.add(f"one row, {table}", "Frazil", lake.run("erase", TABLE, "--where", one, "--now"))
    require_without(lake, old, one)
    if kind == "append":
        restore()
        [usage], _ = run_isolated(
            delete_in_pyiceberg, bench.folder(), lake.metadata_location(TABLE), one
        )
        result.add(f"one row, {table}", "PyIceberg's delete", usage)
        restore()
        many = "country = 'DE' AND duration_ms % 10 = 0"
        usage = lake.run("erase", TABLE, "--where", many, "--now")
        result.add(f"rows of every file, {table}", "Frazil", usage)
        require_without(lake, old, many)


def require_without(lake: Lake, events: Path, condition: str) -> None:
    left = f"(SELECT * FROM {clicks.json_scan(events)} WHERE ({condition}) IS NOT TRUE)"
    stored = peers.read_back(lake.metadata_location(TABLE), clicks.CHECKSUM)
    require_agreement({"the input": clicks.checksum_of(left), "Frazil": stored})


def delete_in_pyiceberg(stopwatch: Stopwatch, folder: Path, metadata: str, condition: str) -> None:
    """It writes the file anew, and leaves the old one."""
    table = peers.pyiceberg_catalog(folder).register_table(TABLE, metadata)
    with stopwatch.lap():
        table.delete(condition)
