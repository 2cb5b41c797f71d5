"""An incremental refresh of an hourly view beside a full one, on a small table and a large one."""

from pathlib import Path

from benches.harness import Bench, BenchError, Lake, Result, Usage, median, require_agreement
from benches.harness.clicks import EVENT_TYPES
from benches.harness.inputs import generated, one_of, random_below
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


def refreshes(bench: Bench, rows: int, new_rows: int) -> tuple[Usage, Usage]:
    """An incremental refresh and a full one."""
    lake = bench.lake(DEFINITIONS)
    lake.run("ingest", "activity_in", "--file", events(0, rows))
    lake.run("refresh")
    runs = []
    for turn in range(bench.repeat):
        lake.run("ingest", "activity_in", "--file", events(rows + turn * new_rows, new_rows))
        usage, report = run_command([lake.binary, "refresh"], lake.environment())
        if "incrementally" not in report:
            raise BenchError(f"the refresh was not incremental: {report}")
        runs.append(usage)
    require_right(lake)
    return median(runs), bench.repeated(lambda: lake.run("refresh", "--full"))


def run(bench: Bench) -> Result:
    rows = bench.scaled(ROWS, at_least=10_000)
    new_rows = rows // 1000
    result = Result(f"Refreshing an hourly view after {new_rows:,} new rows")
    times = {size: refreshes(bench, size, new_rows) for size in (rows // 10, rows)}
    for size, (incremental, full) in times.items():
        result.add(f"{size:,} rows", "Frazil, incremental", incremental)
        result.add(f"{size:,} rows", "Frazil, full", full)
    (small, _), (incremental, full) = times.values()
    result.at_least("full time over incremental", full.seconds / incremental.seconds, 20)
    result.at_most("incremental time on ten times the rows", incremental.seconds / small.seconds, 2)
    return result
