"""Debezium JSON with a schema in every record, beside plain JSON of the same size."""

from pathlib import Path

from benches.harness import (
    MB,
    Bench,
    Lake,
    Result,
    clicks,
    median,
    orders,
    peers,
    require_agreement,
)
from benches.harness.result import throughput

CHANGES = 300_000
CLICK_BYTES = 305


def run(bench: Bench) -> Result:
    count = bench.scaled(CHANGES)
    size = orders.inserts(count, with_schemas=True).stat().st_size
    result = Result("Debezium JSON with embedded schemas")

    def load(engine: str, definitions: str, pipeline: str, file: Path) -> Lake:
        lakes = [bench.lake(definitions) for _ in range(bench.repeat)]
        usage = median([lake.run("ingest", pipeline, "--file", file) for lake in lakes])
        result.add(f"{size / MB:,.0f} MB", engine, usage, throughput(file.stat().st_size, usage))
        return lakes[-1]

    # Asking for an input reads it into the page cache, so each is asked for just before its run.
    events = clicks.events(max(1, size // CLICK_BYTES))
    clicks.require_stored(
        load("Frazil, plain JSON", clicks.definitions(), clicks.PIPELINE, events), events
    )
    envelopes = orders.inserts(count, with_schemas=True)
    lake = load("Frazil, Debezium", orders.DEFINITIONS, orders.PIPELINE, envelopes)
    changelog = lake.metadata_location(f"{orders.TABLE}_changelog")
    require_agreement(
        {
            "the input": orders.final_rows([orders.inserts(count)]),
            "Frazil": peers.read_back(changelog, orders.CHECKSUM),
        }
    )
    plain, debezium = (measurement.details["MB/s"] for measurement in result.measurements)
    result.at_least("MB/s over that of plain JSON", debezium / plain, 1)
    return result
