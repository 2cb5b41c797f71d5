"""Views of a join and of a live view after 0.1% of one input changed: incremental beside full."""

import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benches.harness import Bench, Result, Usage, orders, require_agreement
from benches.harness.inputs import generated, random_below
from benches.harness.peers import read_back
from benches.workloads.windows import refresh

ORDERS = 4_000_000
LINES = """
    CREATE TABLE line_source (id BIGINT, order_id BIGINT, quantity BIGINT)
    WITH (connector = 'kafka', bootstrap_servers = '127.0.0.1:9', topic = 'lines', format = 'json');
    CREATE STREAMING PIPELINE lines_in AS INSERT INTO bench.lines SELECT * FROM line_source;
"""
JOINED = """
    SELECT l.id, l.order_id, l.quantity, o.status, o.total_cents
    FROM bench.lines l JOIN bench.orders o ON o.id = l.order_id"""
LIVE = "SELECT status, sum(total_cents) AS total_cents FROM bench.orders_live GROUP BY status"
DIGEST = "SELECT count(*), sum(hash(status, total_cents::BIGINT)) FROM {table}"


def lines(first: int, count: int, order: str) -> Path:
    return generated(
        "lines.jsonl",
        f"""SELECT i AS id, {order} AS order_id, {random_below(9, "quantity")} AS quantity
            FROM range({first}, {first + count}) AS numbers(i)""",
    )


def run(bench: Bench) -> Result:
    rows = bench.scaled(ORDERS, at_least=10_000)
    few, recent = rows // 1000, rows - rows // 100
    result = Result(f"Refreshing over {rows:,} orders with {2 * rows:,} lines")
    lake, turns = orders.merged_lake(bench, orders.inserts(rows)), itertools.count()
    lake.apply(LINES)
    lake.run("ingest", "lines_in", "--file", lines(0, 2 * rows, "i // 2"))

    def add_lines() -> None:
        order = f"{recent} + {random_below(rows - recent, 'order')}"
        new = lines(2 * (rows + next(turns) * few), 2 * few, order)
        lake.run("ingest", "lines_in", "--file", new)

    def change_orders(first: int, merges: bool = True) -> None:
        changes = orders.changes(few, range(first, rows + next(turns) * few))
        lake.run("ingest", orders.PIPELINE, "--file", changes)
        if merges:
            lake.run("compact", orders.TABLE)

    def after(change: Callable[[], None], view: str) -> Usage:
        change()
        return refresh(lake, view, "incremental")

    cases: list[tuple[str, str, Callable[[], None]]] = [
        ("a join, new lines of recent orders", JOINED, add_lines),
        ("a join, changes of recent orders", JOINED, partial(change_orders, recent)),
        ("a join, changes of any orders", JOINED, partial(change_orders, 0)),
        ("a live view, changes of recent orders", LIVE, partial(change_orders, recent, False)),
    ]
    for number, (name, query, change) in enumerate(cases):
        view = f"bench.view_{number}"
        lake.apply(f"CREATE MATERIALIZED VIEW {view} AS {query}")
        refresh(lake, view, "full")
        incremental = bench.repeated(partial(after, change, view))
        followed = read_back(lake.metadata_location(view), DIGEST)
        full = bench.repeated(partial(refresh, lake, view, "full"))
        recomputed = read_back(lake.metadata_location(view), DIGEST)
        require_agreement({"a full refresh": recomputed, "the incremental ones": followed})
        result.add_refreshes(name, incremental, full, goal=20)
    return result
