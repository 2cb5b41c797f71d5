"""The latest row of each key, the top rows of each group and sessions: incremental beside full."""

import itertools
from functools import partial
from pathlib import Path

from benches.harness import Bench, BenchError, Lake, Result, Usage, require_agreement
from benches.harness.inputs import generated, random_below
from benches.harness.measure import run_command
from benches.harness.peers import read_back

ROWS = 10_000_000
DEFINITIONS = """
    CREATE TABLE visit_source
      (id BIGINT, user_id BIGINT, page BIGINT, amount BIGINT, seen TIMESTAMP)
    WITH (connector = 'kafka', bootstrap_servers = '127.0.0.1:9', topic = 'visits',
          format = 'json');
    CREATE STREAMING PIPELINE visits_in AS INSERT INTO bench.visits SELECT * FROM visit_source;
"""
COLUMNS = "SELECT id, user_id, page, amount, seen FROM {table} QUALIFY row_number() OVER"
LATEST = COLUMNS + " (PARTITION BY user_id ORDER BY seen DESC) = 1"
TOP = COLUMNS + " (PARTITION BY page ORDER BY amount DESC, id) <= 10"
SESSIONS = """
    SELECT user_id, min(id) AS id, count(*) AS amount
    FROM SESSION(TABLE {table} PARTITION BY user_id, DESCRIPTOR(seen), INTERVAL '30' MINUTE)
    GROUP BY user_id, window_start, window_end"""
SESSIONS_IN_DUCKDB = """
    SELECT user_id, min(id) AS id, count(*) AS amount FROM (
      SELECT *, count(*) FILTER (starts) OVER (PARTITION BY user_id ORDER BY seen) AS session FROM (
        SELECT *, seen - lag(seen) OVER (PARTITION BY user_id ORDER BY seen) > INTERVAL 30 MINUTE
          AS starts FROM {table}))
    GROUP BY user_id, session"""
# Each as Frazil and as DuckDB spell it.
VIEWS = {"latest": (LATEST, LATEST), "top": (TOP, TOP), "sessions": (SESSIONS, SESSIONS_IN_DUCKDB)}
DIGEST = "SELECT count(*), sum(hash(id, user_id, amount)) FROM ({})"


def visits(first: int, count: int) -> Path:
    """Twenty a second, by 100,000 users on 10,000 pages."""
    return generated(
        "visits.jsonl",
        f"""
        SELECT i AS id, {random_below(100_000, "user")} AS user_id,
               {random_below(10_000, "page")} AS page, {random_below(10**6, "amount")} AS amount,
               TIMESTAMP '2026-01-01' + to_milliseconds(i * 50) AS seen
        FROM range({first}, {first + count}) AS numbers(i)
        """,
    )


def refresh(lake: Lake, view: str, way: str) -> Usage:
    options = ["--full"] * (way == "full")
    usage, report = run_command([lake.binary, "refresh", view, *options], lake.environment())
    if way not in report:
        raise BenchError(f"the refresh was not {way}: {report}")
    return usage


def run(bench: Bench) -> Result:
    rows = bench.scaled(ROWS, at_least=10_000)
    new_rows = rows // 1000
    result = Result(f"Refreshing windows over {rows:,} rows after {new_rows:,} new ones")
    lake, firsts = bench.lake(DEFINITIONS), itertools.count(rows, new_rows)
    lake.run("ingest", "visits_in", "--file", visits(0, rows))

    def after_new_rows(view: str) -> Usage:
        lake.run("ingest", "visits_in", "--file", visits(next(firsts), new_rows))
        return refresh(lake, view, "incremental")

    for name, (ours, theirs) in VIEWS.items():
        view = f"bench.{name}"
        lake.apply(f"CREATE MATERIALIZED VIEW {view} AS {ours.format(table='bench.visits')}")
        full = bench.repeated(partial(refresh, lake, view, "full"))
        incremental = bench.repeated(partial(after_new_rows, view))
        expected = read_back(lake.metadata_location("bench.visits"), DIGEST.format(theirs))
        stored = read_back(lake.metadata_location(view), DIGEST.format("FROM {table}"))
        require_agreement({"DuckDB": expected, "Frazil": stored})
        result.add_refreshes(name, incremental, full, goal=10)
    return result
