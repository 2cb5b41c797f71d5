"""Peak memory and throughput as the backlog of one run grows."""

from benches.harness import Bench, Result, clicks
from benches.harness.result import throughput

BACKLOGS = (1_000_000, 3_000_000, 10_000_000)


def run(bench: Bench) -> Result:
    result = Result("Memory against backlog")
    for count in map(bench.scaled, BACKLOGS):
        events = clicks.events(count)
        lake = bench.lake(clicks.definitions())
        usage = lake.run("ingest", clicks.PIPELINE, "--file", events)
        clicks.require_stored(lake, events)
        result.add(f"{count:,} events", "Frazil", usage, throughput(events.stat().st_size, usage))
    smallest, *_, largest = (measurement.usage for measurement in result.measurements)
    result.at_most("growth of time for ten times the data", largest.seconds / smallest.seconds, 11)
    result.at_most("growth of peak memory", largest.peak_bytes / smallest.peak_bytes, 1.25)
    return result
