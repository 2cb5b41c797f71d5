"""Queries on `orders_live` with 1% of the rows unmerged, beside the same on `orders`."""

from pathlib import Path

from benches.harness import Bench, Result, median, orders, require_agreement

ROWS = 5_000_000
QUERIES = {
    "revenue by status": "SELECT status, count(*) AS orders, sum(total_cents) AS cents"
    " FROM {table} GROUP BY status ORDER BY status",
    "best customers": "SELECT customer_id, sum(total_cents) AS cents"
    " FROM {table} GROUP BY customer_id ORDER BY cents DESC, customer_id LIMIT 10",
    "ten keys": "SELECT id, status, note FROM {table} WHERE id BETWEEN 10 AND 19 ORDER BY id",
}


def run(bench: Bench) -> Result:
    count = bench.scaled(ROWS, at_least=100)
    merged, unmerged = orders.inserts(count), orders.changes(count // 100, range(count))
    lake = orders.merged_lake(bench, merged)
    lake.run("ingest", orders.PIPELINE, "--file", unmerged)

    def seconds(case: str, table: str, files: list[Path]) -> float:
        sql = QUERIES[case].format(table=f"bench.{table}")
        _, rows = lake.query(sql)
        require_agreement({"the input": orders.final_rows(files, QUERIES[case]), table: rows})
        usage = median([lake.query(sql)[0] for _ in range(bench.repeat)])
        result.add(case, f"Frazil, {table}", usage)
        return usage.seconds

    result = Result(f"The live view of {count:,} rows with 1% unmerged")
    for case in QUERIES:
        on_table = seconds(case, "orders", [merged])
        on_view = seconds(case, "orders_live", [merged, unmerged])
        result.at_most(f"{case}, time over the table's", on_view / on_table, 2)
    return result
