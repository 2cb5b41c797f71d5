"""Inputs whose cost can grow faster than their size: hot keys, chains of steps, many columns."""

import json
from collections.abc import Iterable
from functools import partial

from benches.harness import MB, Bench, Lake, Result, Rows, Usage, peers, require_agreement
from benches.harness.growth import capped, tenfold

START_MS = 1_760_000_000_000
ROWS_OF_MANY_COLUMNS = 300
MEMORY_MB = 500


def run(bench: Bench) -> Result:
    bench, result = capped(bench), Result("Ten times the input, in awkward shapes")
    for what, size, measure in [
        ("changes of 3 keys in a temporal join", 7_500, hot_keys),
        ("chained CTEs", 4, chained_ctes),
        ("columns", 990, many_columns),
        ("rows of 1 MB to merge", 60, wide_rows),
    ]:
        usage = tenfold(result, what, bench.scaled(size), partial(measure, bench))
    result.at_most("peak memory of that merge in MB", usage.peak_bytes / MB, 1.2 * MEMORY_MB)
    return result


def pipeline(name: str, columns: str, options: str = "format = 'json'") -> str:
    return f"""
        CREATE TABLE {name}_source {columns} WITH (connector = 'kafka', topic = '{name}',
            bootstrap_servers = '127.0.0.1:9', {options});
        CREATE STREAMING PIPELINE {name} AS INSERT INTO bench.{name} SELECT * FROM {name}_source;"""


def keyed(name: str, column: str) -> str:
    return pipeline(name, f"(id BIGINT, {column}, PRIMARY KEY (id))", "format = 'debezium_json'")


def load(lake: Lake, name: str, records: Iterable[object]) -> Usage:
    path = lake.root / f"{name}.jsonl"
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return lake.run("ingest", name, "--file", path)


def timed(bench: Bench, lake: Lake, sql: str, expected: Rows) -> Usage:
    require_agreement({"the input": expected, "Frazil": lake.query(sql)[1]})
    return bench.repeated(lambda: lake.query(sql)[0])


def require_stored(lake: Lake, table: str, query: str, expected: Rows) -> None:
    stored = peers.read_back(lake.metadata_location(f"bench.{table}"), query)
    require_agreement({"the input": expected, "Frazil": stored})


def hot_keys(bench: Bench, count: int) -> Usage:
    in_ms = "format = 'json', timestamp_unit = 'ms'"
    sales = pipeline("sales", "(k BIGINT, sold TIMESTAMPTZ)", in_ms)
    lake = bench.lake(keyed("rates", "rate BIGINT") + sales)
    changes = (
        {"op": "u", "after": {"id": n % 3, "rate": n}, "source": {"ts_ms": START_MS + n}}
        for n in range(count)
    )
    load(lake, "rates", changes)
    load(lake, "sales", ({"k": n % 3, "sold": START_MS + n} for n in range(count)))
    sql = """SELECT sum(r.rate) AS total FROM bench.sales s
             JOIN bench.rates FOR SYSTEM_TIME AS OF s.sold AS r ON r.id = s.k"""
    return timed(bench, lake, sql, [(sum(range(count)),)])


def chained_ctes(bench: Bench, count: int) -> Usage:
    lake = bench.lake(pipeline("one", "(n BIGINT)"))
    load(lake, "one", [{"n": 1}])
    chain = "".join(
        f", c{step + 1} AS (SELECT CASE WHEN n > {step} THEN n + 1 ELSE n END AS n FROM c{step})"
        for step in range(count)
    )
    sql = f"WITH c0 AS (SELECT n FROM bench.one){chain} SELECT n FROM c{count} WHERE n > 1"
    return timed(bench, lake, sql, [(count + 1,)])


def many_columns(bench: Bench, count: int) -> Usage:
    options = "format = 'json', max_columns = '10000'"
    lake, rows = bench.lake(pipeline("wide", "", options)), range(ROWS_OF_MANY_COLUMNS)
    usage = load(lake, "wide", ({f"c{n}": row + n for n in range(count)} for row in rows))
    total = sum(row + count - 1 for row in rows)
    require_stored(lake, "wide", f"SELECT sum(c{count - 1}) FROM {{table}}", [(total,)])
    return usage


def wide_rows(bench: Bench, count: int) -> Usage:
    lake = bench.lake(keyed("pages", "body TEXT"))
    rows = ({"id": n, "body": f"{n:010}" * 100_000} for n in range(count))
    load(lake, "pages", ({"op": "c", "after": row} for row in rows))
    usage = lake.run("compact", "--memory", f"{MEMORY_MB}MB")
    query = "SELECT count(*), sum(length(body)) FROM {table}"
    require_stored(lake, "pages", query, [(count, count * 1_000_000)])
    return usage
