"""Compaction in real processes: beside ingest, beside itself and beside a reader."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io.pyarrow import ArrowScan

from stack.processes import wait_until
from support import changes, events
from support.changes import Feed, change, comparable

ORDERS = "id INT, total INT, PRIMARY KEY (id)"


def test_two_compactions_commit_beside_an_ingest_every_200_ms(lake):
    changes.define(lake, "orders", ORDERS)
    feed, chance, model = Feed(lake, "orders"), random.Random(0), {}
    commits, is_done = [0, 0], threading.Event()

    def compact(number):
        while not is_done.is_set():
            report = lake.run("compact", "shop.orders", *["--force"] * number)
            commits[number] += "merged" in report

    with ThreadPoolExecutor() as pool:
        compactions = [pool.submit(compact, number) for number in range(2)]
        try:
            for lsn in range(1, 600):
                started, id = time.monotonic(), chance.randrange(10)
                model[id] = None if chance.random() < 0.2 else lsn
                feed.send(change("u" if model[id] else "d", lsn, id=id, total=lsn))
                if (lsn >= 40 and min(commits) >= 3) or any(run.done() for run in compactions):
                    break
                time.sleep(max(0, started + 0.2 - time.monotonic()))
        finally:
            is_done.set()
    for compaction in compactions:
        compaction.result()
    assert min(commits) >= 3

    lake.run("compact", "shop.orders")
    expected = [{"id": id, "total": total} for id, total in sorted(model.items()) if total]
    assert comparable(lake.pyiceberg("shop.orders")) == expected
    assert comparable(lake.duckdb("shop.orders")) == expected
    assert len(lake.pyiceberg("shop.orders_changelog", "id")) == lsn


def test_a_query_that_began_before_cleanup_finishes_and_its_files_go_later(lake):
    name = events.define(lake)
    for first in range(0, 15, 5):
        lake.run(*events.delivery(lake, range(first, first + 5)))
    table = lake.table(name)
    planned = list(table.scan().plan_files())

    def set_properties(properties):
        lake.table(name).transaction().set_properties(properties).commit_transaction()

    set_properties({"frazil.snapshot.retention-ms": "1"})
    for _ in range(3):
        lake.run("compact", name, "--force")
    assert len(lake.table(name).snapshots()) == 1
    rows = ArrowScan(table.metadata, table.io, table.schema(), AlwaysTrue()).to_table(planned)
    assert sorted(rows["id"].to_pylist()) == list(range(15))

    def are_gone():
        lake.run("compact", name)
        return not any(table.io.new_input(task.file.file_path).exists() for task in planned)

    set_properties({"frazil.cleanup.grace-ms": "1000"})
    wait_until("cleanup", are_gone)
    assert events.ids(lake) == list(range(15))


def test_a_dry_run_and_a_run_with_nothing_due_commit_nothing(lake):
    def versions():
        return [lake.table(f"shop.orders{end}").metadata_location for end in ("", "_changelog")]

    changes.define(lake, "orders", ORDERS)
    Feed(lake, "orders").send(change("c", 1, id=1, total=1))
    before = versions()
    assert "would merge 1 change" in lake.run("compact", "--dry-run")
    assert versions() == before
    assert "merged 1 change" in lake.run("compact")
    before = versions()
    assert "nothing due" in lake.run("compact")
    assert versions() == before
