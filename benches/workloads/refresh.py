"""An incremental refresh of an hourly view beside a full one, on a small table and a large one."""

import itertools
import json
from collections.abc import Callable
from pathlib import Path

from benches.harness import Bench, BenchError, Lake, Result, Stopwatch, Usage, require_agreement
from benches.harness.clicks import EVENT_TYPES
from benches.harness.inputs import generated, one_of, random_below
from benches.harness.lambda_runtime import function
from benches.harness.measure import run_command
from benches.harness.peers import read_back

ROWS = 20_000_000
HOURLY = (
    "SELECT date_trunc('hour', event_time) AS hour, event_type, count(*) AS event_count"
    " FROM {table} GROUP BY 1, 2"
)
DEFINITIONS = f"""
    CREATE TABLE activity_source (user_id BIGINT, event_type STRING, event_time TIMESTAMP)
    WITH (connector = 'kafka', bootstrap_servers = '127.0.0.1:9', topic = 'activity',
          format = 'json');
    CREATE STREAMING PIPELINE activity_in AS
    INSERT INTO bench.activity SELECT * FROM activity_source;
    CREATE MATERIALIZED VIEW bench.hourly AS {HOURLY.format(table="bench.activity")};
"""

# Takes whether to recompute in full, and gives the report too.
Refresh = Callable[[bool], tuple[Usage, str]]


def events(first: int, count: int) -> Path:
    """Twenty a second. One in a thousand is up to a day late."""
    return generated(
        "activity.jsonl",
        f"""
        SELECT {random_below(1_000_000, "user")} AS user_id,
               {one_of(EVENT_TYPES, "type")} AS event_type,
               TIMESTAMP '2026-01-01' + to_milliseconds(
                   i * 50 - if(i % 1000 = 0, {random_below(86_400_000, "late")}, 0)) AS event_time
        FROM range({first}, {first + count}) AS numbers(i)
        """,
    )


def require_right(lake: Lake) -> None:
    activity, view = map(lake.metadata_location, ["bench.activity", "bench.hourly"])
    expected = read_back(activity, f"{HOURLY} ORDER BY ALL")
    require_agreement({"DuckDB": expected, "Frazil": read_back(view, "FROM {table} ORDER BY ALL")})


def refreshes(bench: Bench, rows: int, new_rows: int) -> dict[str, tuple[Usage, Usage]]:
    """An incremental refresh and a full one, by the warm job and by the command."""
    lake = bench.lake(DEFINITIONS)
    lake.run("ingest", "activity_in", "--file", events(0, rows))
    firsts = itertools.count(rows, new_rows)

    def incremental(refresh: Refresh) -> Usage:
        lake.run("ingest", "activity_in", "--file", events(next(firsts), new_rows))
        usage, report = refresh(False)
        if "incremental" not in report:
            raise BenchError(f"the refresh was not incremental: {report}")
        return usage

    def both(refresh: Refresh) -> tuple[Usage, Usage]:
        followed = bench.repeated(lambda: incremental(refresh))
        require_right(lake)
        return followed, bench.repeated(lambda: refresh(True)[0])

    def by_command(full: bool) -> tuple[Usage, str]:
        return run_command([lake.binary, "refresh", *["--full"] * full], lake.environment())

    with function(lake, "frazil-refresh-job") as job:
        stopwatch = Stopwatch(job.pid)

        def by_job(full: bool) -> tuple[Usage, str]:
            with stopwatch.lap():
                report = job.invoke(json.dumps({"view": "bench.hourly", "full": full}).encode())
            return stopwatch.laps[-1], report.decode()

        by_job(True)
        return {"the warm job": both(by_job), "the command": both(by_command)}


def run(bench: Bench) -> Result:
    rows = bench.scaled(ROWS, at_least=10_000)
    new_rows = rows // 1000
    result = Result(f"Refreshing an hourly view after {new_rows:,} new rows")
    small, large = (refreshes(bench, size, new_rows) for size in (rows // 10, rows))
    for way, (incremental, full) in large.items():
        for size, times in [(rows // 10, small), (rows, large)]:
            result.add(f"{size:,} rows, {way}", "Frazil, incremental", times[way][0])
            result.add(f"{size:,} rows, {way}", "Frazil, full", times[way][1])
        result.at_least(
            f"{way}: full time over incremental", full.seconds / incremental.seconds, 20
        )
        growth = incremental.seconds / small[way][0].seconds
        result.at_most(f"{way}: incremental time on ten times the rows", growth, 2)
    return result
