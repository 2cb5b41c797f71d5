"""A backlog of changes far larger than memory. Keys come in no order, so no file is skipped."""

from benches.harness import MB, Bench, Ratio, Result, orders, peers, require_agreement
from benches.harness.inputs import generated, one_of, random_below

BACKLOGS = (2_000_000, 20_000_000)
LIMIT_MB = 1_000
PRIME = 2_147_483_647


def run(bench: Bench) -> Result:
    result = Result(f"Merging a backlog with --memory {LIMIT_MB}MB")
    for count in map(bench.scaled, BACKLOGS):
        query = f"""
            SELECT i * 48271 * 4099 % {PRIME} AS id,
                   {random_below(500_000, "customer")} AS customer_id,
                   {one_of(["new", "paid", "shipped", "returned"], "status")} AS status,
                   {random_below(100_000, "total")} AS total_cents,
                   md5(i::VARCHAR) AS note
            FROM range({count}) AS numbers(i)"""
        rows = generated("orders.parquet", query, "FORMAT parquet")
        lake = bench.lake(orders.DEFINITIONS)
        lake.run("ingest", orders.PIPELINE, "--backfill", rows)
        usage = bench.repeated_on(lake, "compact", orders.TABLE, "--memory", f"{LIMIT_MB}MB")
        with peers.duckdb_session() as session:
            given = session.execute(orders.CHECKSUM.format(table=peers.quoted(rows))).fetchall()
        stored = peers.read_back(lake.metadata_location(orders.TABLE), orders.CHECKSUM)
        require_agreement({"the input": given, "Frazil": stored})
        result.add(f"{count:,} changes", "Frazil", usage, {"changes/s": count / usage.seconds})
    small, large = (measurement.usage for measurement in result.measurements)
    result.at_most("growth of time for ten times the changes", Ratio.of_times(large, small), 11)
    result.at_most("peak memory in MB", usage.peak_bytes / MB, LIMIT_MB)
    return result
