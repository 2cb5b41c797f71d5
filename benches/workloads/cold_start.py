"""The ingest function, from the start of its process to its first commit."""

import time
from pathlib import Path

from benches.harness import MB, Bench, Result, Usage, clicks
from benches.harness.lambda_runtime import KafkaEvents, ingest_function
from benches.harness.measure import cpu_seconds, peak_bytes

RECORDS = 10_000


def run(bench: Bench) -> Result:
    count = bench.scaled(RECORDS)
    values = clicks.events(count)
    usage = bench.repeated(lambda: first_commit(bench, values))
    result = Result("Cold start to the first commit")
    result.add(f"an event of {count:,} records", "Frazil", usage)
    result.at_most("milliseconds", usage.seconds * 1000, 300)
    result.at_most("peak memory in MB", usage.peak_bytes / MB, 256)
    return result


def first_commit(bench: Bench, values: Path) -> Usage:
    lake = bench.lake(clicks.definitions())
    event = KafkaEvents("clicks").next(values.read_bytes().splitlines())
    started = time.perf_counter()
    with ingest_function(lake, clicks.PIPELINE) as function:
        function.invoke(event)
        seconds = time.perf_counter() - started
        usage = Usage(seconds, cpu_seconds([function.pid]), peak_bytes([function.pid]))
    clicks.require_stored(lake, values)
    return usage
