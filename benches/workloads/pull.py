"""A backlog pulled from a broker on the same machine, whose CPU time is shown beside Frazil's."""

from pathlib import Path

from confluent_kafka import Producer

from benches.harness import MB, Bench, BenchError, Result, Stopwatch, clicks
from benches.harness.result import throughput
from stack import services
from support.kafka import Topic

EVENTS = 2_000_000
PARTITIONS = 4
# Well under the producer's queue, which would otherwise refuse records.
FLUSH_EVERY = 50_000


def run(bench: Bench) -> Result:
    count = bench.scaled(EVENTS)
    events = clicks.events(count)
    size = events.stat().st_size
    runs = []
    with bench.servers() as servers:
        topic = Topic(services.broker(servers), PARTITIONS)
        fill(topic.producer(compression_type="lz4", linger_ms=100), topic.name, events)
        broker = Stopwatch(servers.pid("broker"))
        for _ in range(bench.repeat):
            lake = bench.lake(clicks.definitions(topic.broker, topic.name))
            with broker.lap():
                usage = lake.run("ingest", clicks.PIPELINE)
            clicks.require_stored(lake, events)
            runs.append((usage, broker.laps[-1].cpu_seconds))

    usage, broker_cpu = sorted(runs, key=lambda pair: pair[0].seconds)[len(runs) // 2]
    share = {
        "% of the CPU time is the broker's": 100 * broker_cpu / (broker_cpu + usage.cpu_seconds)
    }
    result = Result("Pull from a broker")
    case = f"{count:,} events, {size / MB:,.0f} MB, lz4, {PARTITIONS} partitions"
    result.add(case, "Frazil", usage, throughput(size, usage) | share)
    result.at_most("peak memory in MB", usage.peak_bytes / MB, 512)
    return result


def fill(producer: Producer, topic: str, events: Path) -> None:
    with events.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            producer.produce(topic, line.rstrip(), partition=number % PARTITIONS)
            if number % FLUSH_EVERY == 0:
                producer.flush(60)
    if producer.flush(60):
        raise BenchError("the broker did not take all the records")
