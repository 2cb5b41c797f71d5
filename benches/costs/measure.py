"""Runs each kind of work on warm functions, and checks that it did what was meant."""

import itertools
import os
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from benches.costs import usage
from benches.costs.rig import Deployment, Rig
from benches.harness import BenchError, clicks, orders
from benches.harness.lambda_runtime import KafkaEvents
from stack.processes import run

# Commits merge manifests and thin snapshots at every eighth, and compaction packs eight files.
CYCLE = 8
COMMITS_A_COMPACTION, COMMITS_A_SMALL_MERGE = 5, 15
# A warm function reports at most this often.
REPORT_SECONDS = 31


def measure(rig: Rig, sizes: usage.Sizes) -> dict[str, Any]:
    samples = {"append": clicks.events(sizes.large_pull), "keyed": orders.inserts(sizes.large_pull)}
    scripts = {"append": clicks.definitions(), "keyed": orders.DEFINITIONS}
    topics = {"append": "clicks", "keyed": "orders"}
    for kind, sample in samples.items():
        records = sample.read_bytes().splitlines()
        script = scripts[kind].replace("127.0.0.1:9'", f"{rig.broker}'")
        work = kind, topics[kind], records, sizes.pause_seconds
        pushed(Deployment(rig, f"{kind}_push", script), *work)
        pulled(Deployment(rig, f"{kind}_pull", script), *work)
        script = script.replace("'push'", "'wake'").replace("topic = '", "topic = 'woken_")
        woken(Deployment(rig, f"{kind}_wake", script), *work)
    merges(Deployment(rig, "merges", orders.DEFINITIONS), sizes)
    quiet(rig, samples["keyed"].read_bytes().splitlines()[: usage.SMALL])
    return {
        "setting": setting(rig.frazil),
        "sizes": asdict(sizes),
        "record_bytes": {
            kind: round(path.stat().st_size / sizes.large_pull) for kind, path in samples.items()
        },
        "peak_mb": {name: round(peak / 2**20) for name, peak in rig.peak_bytes.items()},
        "usage": {name: mean for name, mean in rig.means().items() if is_used(name)},
    }


def setting(frazil: Path) -> str:
    # A release build is stripped.
    is_debug = ".symtab" in run(["readelf", "--sections", frazil])
    build = (
        "a **debug build**, whose CPU times are far too high," if is_debug else "a release build"
    )
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{build} on {os.cpu_count()} cores of {next(iter(processor), os.uname().machine)}"


def is_used(name: str) -> bool:
    return not name.endswith(", reports") or "idle pull" in name or name == "busy pull, reports"


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchError(f"{what}: expected {wanted}, and found {found}")


def pushed(lake: Deployment, kind: str, topic: str, records: list[bytes], pause: float) -> None:
    events, unsent = KafkaEvents(topic), itertools.cycle(records)
    table: dict[str, object] = {"table": f"{lake.name}.{topic}"}

    def push(name: str, count: int, pause: float = pause) -> None:
        event = events.next(list(itertools.islice(unsent, count)))
        time.sleep(pause)
        with lake.rig.meter(name):
            expect(name, lake.invoke("ingest", event)["rows"], count)

    push("first push", usage.SMALL)
    lake.invoke("compact", table)
    for _ in range(CYCLE):
        for _ in range(COMMITS_A_COMPACTION):
            push(f"{kind} small push", usage.SMALL)
        lake.age_reports()
        with lake.rig.meter(f"{kind} small compaction"):
            lake.invoke("compact", table)
    if kind == "keyed":
        small_merges(lake, table, lambda: push("push before a small merge", usage.SMALL, 0))
    for _ in range(usage.PACKED_FILES):
        push(f"{kind} full push", usage.FULL_BATCH)
    if kind == "append":
        with lake.rig.meter("pack"):
            lake.invoke("compact", table | {"force": True})


def small_merges(lake: Deployment, table: dict[str, object], push: Callable[[], None]) -> None:
    def nothing_starts(name: str) -> None:
        lake.age_reports()
        with lake.rig.meter(name):
            expect(name, lake.invoke("compact", {}), {"started": []})

    for _ in range(CYCLE // 2):
        nothing_starts("round after a merge")
        nothing_starts("round over a quiet table")
        for number in range(1, COMMITS_A_SMALL_MERGE + 1):
            push()
            if number % COMMITS_A_COMPACTION == 0:
                nothing_starts("round over a busy table")
        with lake.rig.meter("small merge"):
            lake.invoke("compact", table)


def woken(lake: Deployment, kind: str, table: str, records: list[bytes], pause: float) -> None:
    topic = f"woken_{table}"
    events, unsent = KafkaEvents(topic), itertools.cycle(records)

    def wake(name: str, count: int) -> None:
        batch = list(itertools.islice(unsent, count))
        produce(lake.rig.broker, [topic], batch)
        event = events.next(batch)
        time.sleep(pause)
        with lake.rig.meter(name):
            expect(name, lake.invoke("ingest", event)["rows"], count)

    create_topics(lake.rig.broker, [topic], partitions=1)
    wake("first wake", usage.SMALL)
    for _ in range(2 * CYCLE):
        wake(f"{kind} small wake", usage.SMALL)
    for _ in range(CYCLE):
        wake(f"{kind} full wake", usage.FULL_BATCH)
    produce(lake.rig.broker, [topic], records[: usage.SMALL])
    for _ in range(CYCLE // 2):
        with lake.rig.meter("sweep beside a trigger"):
            swept = lake.invoke("ingest", {"pipeline": f"{table}_in", "sweep": True})
        expect("a sweep beside a trigger", swept["rows"], 0)


def produce(broker: str, topics: list[str], records: Iterable[bytes]) -> None:
    producer = Producer({"bootstrap.servers": broker, "queue.buffering.max.messages": 0})
    for record, topic in itertools.product(records, topics):
        producer.produce(topic, record)
    expect("records that the broker did not take", producer.flush(300), 0)


def create_topics(broker: str, names: list[str], partitions: int) -> None:
    admin = AdminClient({"bootstrap.servers": broker})
    for created in admin.create_topics([NewTopic(name, partitions, 1) for name in names]).values():
        created.result()


def pulled(lake: Deployment, kind: str, topic: str, records: list[bytes], pause: float) -> None:
    def pull(name: str, count: int) -> None:
        produce(lake.rig.broker, [topic], records[:count])
        time.sleep(pause)
        with lake.rig.meter(name):
            expect(name, lake.invoke("ingest", {"pipeline": f"{topic}_in"})["rows"], count)

    create_topics(lake.rig.broker, [topic], partitions=3)
    pull("first pull", usage.SMALL)
    for _ in range(2 * CYCLE):
        pull(f"{kind} small pull", usage.SMALL)
    for _ in range(2):
        pull(f"{kind} large pull", len(records))
    if kind == "keyed":
        for name, count in (("busy pull", usage.SMALL), ("idle pull", 0)):
            time.sleep(REPORT_SECONDS)
            lake.age_reports()
            pull(name, count)


def merges(lake: Deployment, sizes: usage.Sizes) -> None:
    def merge(name: str, changes: Path, count: int) -> int:
        """Gives how many files it rewrote besides."""
        lake.cli("ingest", orders.PIPELINE, "--file", changes)
        with lake.rig.meter(name):
            report = lake.invoke("compact", {"table": "merges.orders"})
        expect(name, report["tables"][0]["merged_changes"], count)
        return sum(table["rewritten_files"] for table in report["tables"])

    def rewrite(name: str) -> None:
        with lake.rig.meter(name):
            lake.invoke("compact", {"table": "merges.orders", "force": True})

    rows, many = sizes.table_rows, sizes.many_changes
    merge("first merge", orders.inserts(rows), rows)
    for name, count in (("merge of few", usage.FEW_CHANGES), ("merge of many", many)):
        # The model counts rewriting by itself, so none may be due in a merge.
        rewrite("rewrite before a merge")
        expect(f"rewrites in the {name}", merge(name, orders.changes(count, range(rows)), count), 0)
    rewrite("rewrite")
    lake.configure("compact", MemorySize=usage.SPREAD_MEMORY_MB)
    merge("spread merge", orders.changes(many, range(1, rows + 1)), many)
    expect("whether the merge spread", lake.rig.means()["spread merge"]["invocations"] > 1, True)


def quiet(rig: Rig, records: list[bytes]) -> None:
    tables = [f"t{number}" for number in range(usage.QUIET_TABLES)]
    topics = [f"db.{table}" for table in tables]
    create_topics(rig.broker, topics, partitions=1)
    produce(rig.broker, topics, records)
    definitions = rf"""
        CREATE TABLE db ({orders.COLUMN_LIST}, PRIMARY KEY (id))
        WITH (connector = 'kafka', bootstrap_servers = '{rig.broker}', topic_pattern = 'db\..*',
              format = 'debezium_json');
        CREATE TABLE copies WITH (connector = 'iceberg', namespace = 'bench');
        CREATE STREAMING PIPELINE db_in AS INSERT INTO copies SELECT * FROM db;"""
    lake = Deployment(rig, "quiet", definitions)
    expect("the first pull", lake.invoke("ingest", {})["rows"], len(tables) * len(records))
    for table in tables:
        lake.invoke("compact", {"table": f"quiet.{table}"})
    lake.invoke("refresh", {})
    lake.age_reports()
    with rig.meter("first round over quiet tables"):
        expect("a quiet round", lake.invoke("compact", {}), {"started": []})
    # A new process reads every table, as a warm one does once an hour.
    lake.configure("ingest", Timeout=899)
    with rig.meter("first idle pull of quiet tables"):
        expect("an idle pull", lake.invoke("ingest", {})["rows"], 0)
    for _ in range(3):
        lake.age_reports()
        with rig.meter("round over quiet tables"):
            expect("a quiet round", lake.invoke("compact", {}), {"started": []})
        with rig.meter("idle pull of quiet tables"):
            expect("an idle pull", lake.invoke("ingest", {})["rows"], 0)
    for table in tables[:CYCLE]:
        with rig.meter("compaction of a quiet table"):
            lake.invoke("compact", {"table": f"quiet.{table}"})
        with rig.meter("round with nothing to look at"):
            lake.invoke("refresh", {})
