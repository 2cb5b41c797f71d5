"""Events pulled from a broker on the same machine, whose CPU time is shown beside Frazil's.

The broker ignores a fetch's size limits, and answers with all that it has. So the events arrive in
rounds that fit one answer, with a run of `frazil ingest` after each.
"""

from itertools import islice
from pathlib import Path

from confluent_kafka import Producer

from benches.harness import MB, Bench, BenchError, Ratio, Result, Stopwatch, Usage, clicks, median
from benches.harness.result import throughput
from stack import services
from support.kafka import Topic

ROUNDS, EVENTS_A_ROUND = 10, 200_000
PARTITIONS = 4


def run(bench: Bench) -> Result:
    rounds = bench.scaled(ROUNDS)
    events = clicks.events(rounds * EVENTS_A_ROUND)
    pulls, brokers, files, parts = [], [], [], []
    for _ in range(bench.repeat):
        ours, brokers_own = pull_all(bench, events, rounds)
        pulls.append(ours)
        brokers.append(brokers_own)
        lake = bench.lake(clicks.definitions())
        files.append(lake.run("ingest", clicks.PIPELINE, "--file", events))
        lake = bench.lake(clicks.definitions())
        rounds_of = (clicks.events(EVENTS_A_ROUND, n * EVENTS_A_ROUND) for n in range(rounds))
        parts.append(total([lake.run("ingest", clicks.PIPELINE, "--file", it) for it in rounds_of]))

    size, usage, from_file = events.stat().st_size, median(pulls), median(files)
    share = 100 * total(brokers).cpu_seconds / total(brokers + pulls).cpu_seconds
    details = throughput(size, usage) | {"% of the CPU time is the broker's": share}
    result = Result("Pull from a broker")
    case = f"{rounds} pulls of {EVENTS_A_ROUND:,} events, {size / MB:,.0f} MB"
    result.add(case, "Frazil", usage, details)
    result.add("the same from one file", "Frazil", from_file, throughput(size, from_file))
    # What it costs to start as many processes, with no broker.
    result.add(f"the same from {rounds} files", "Frazil", median(parts))
    cpu = Ratio.of([run.cpu_seconds for run in pulls], [run.cpu_seconds for run in files])
    result.at_most("CPU time over that of the file", cpu, 1.3)
    result.at_most("peak memory in MB", usage.peak_bytes / MB, 512)
    return result


def pull_all(bench: Bench, events: Path, rounds: int) -> tuple[Usage, Usage]:
    """What Frazil used, and what the broker did meanwhile."""
    pulls = []
    with bench.servers() as servers, events.open("rb") as lines:
        topic = Topic(services.broker(servers), PARTITIONS)
        producer = topic.producer(
            compression_type="lz4", linger_ms=100, queue_buffering_max_messages=EVENTS_A_ROUND
        )
        broker = Stopwatch(servers.pid("broker"))
        lake = bench.lake(clicks.definitions(topic.broker, topic.name))
        for _ in range(rounds):
            produce(producer, topic.name, list(islice(lines, EVENTS_A_ROUND)))
            with broker.lap():
                pulls.append(lake.run("ingest", clicks.PIPELINE))
    clicks.require_stored(lake, events)
    return total(pulls), total(broker.laps)


def total(runs: list[Usage]) -> Usage:
    return Usage(
        sum(run.seconds for run in runs),
        sum(run.cpu_seconds for run in runs),
        max(run.peak_bytes for run in runs),
    )


def produce(producer: Producer, topic: str, lines: list[bytes]) -> None:
    for number, line in enumerate(lines):
        producer.produce(topic, line.rstrip(), partition=number % PARTITIONS)
    if producer.flush(60):
        raise BenchError("the broker did not take all the records")
