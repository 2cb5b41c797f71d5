"""Hundreds of pipelines and views: an `apply` that changes nothing, and `serve` in 1,024 files."""

import os
from functools import cache

from benches.harness import Bench, Lake, Result, Stopwatch, Usage, require_agreement
from benches.harness.growth import capped, tenfold
from benches.harness.peers import duckdb_with_iceberg, iceberg_scan
from stack import services
from stack.processes import free_port, listens, wait_until
from support.kafka import Topic

PIPELINES = 50
RECORDS = 100


def run(bench: Bench) -> Result:
    bench, result = capped(bench), Result("Many pipelines")
    most = {"threads": 0.0, "open files": 0.0}
    with bench.servers() as servers:
        topic = Topic(services.broker(servers))
        topic.produce({"id": number} for number in range(RECORDS))

        @cache
        def lake_of(count: int) -> Lake:
            return bench.lake("".join(definitions(topic, number) for number in range(count)))

        def apply(count: int) -> Usage:
            lake = lake_of(count)
            return lake.run("apply", lake.root / "definitions.sql")

        size = bench.scaled(PIPELINES)
        tenfold(result, "pipelines and views applied again", size, apply)
        tenfold(result, "pipelines served", size, lambda n: serve(bench, lake_of(n), n, most))
    for what, count in most.items():
        result.at_most(f"{what} of the server", count, 512)
    return result


def definitions(topic: Topic, number: int) -> str:
    return f"""
        CREATE TABLE s{number} (id BIGINT) WITH (connector = 'kafka', format = 'json',
            bootstrap_servers = '{topic.broker}', topic = '{topic.name}');
        CREATE TABLE bench.t{number} (id BIGINT) WITH (schedule = '@yearly');
        CREATE STREAMING PIPELINE p{number} AS INSERT INTO bench.t{number} SELECT * FROM s{number};
        CREATE VIEW bench.v{number} AS SELECT count(*) AS n FROM bench.t{number};"""


def serve(bench: Bench, lake: Lake, count: int, most: dict[str, float]) -> Usage:
    """Until every pipeline has committed."""
    tables = [f"bench.t{number}" for number in range(count)]
    waiting = {table: lake.metadata_location(table) for table in tables}
    with bench.servers() as servers:
        port = free_port()
        command = [lake.binary, "serve", "--listen", f"127.0.0.1:{port}"]
        servers.start("serve", command, lake.environment())
        pid = servers.pid("serve")

        def all_have_committed() -> bool:
            for what, folder in [("threads", "task"), ("open files", "fd")]:
                most[what] = max(most[what], len(os.listdir(f"/proc/{pid}/{folder}")))
            while waiting:
                table, before = next(iter(waiting.items()))
                if lake.metadata_location(table) == before:
                    return False
                del waiting[table]
            return listens(port)

        stopwatch = Stopwatch(pid)
        with stopwatch.lap():
            wait_until("every pipeline", all_have_committed)
    with duckdb_with_iceberg() as session:
        for table in tables:
            scan = iceberg_scan(lake.metadata_location(table))
            stored = session.execute(f"SELECT count(*), sum(id) FROM {scan}").fetchall()
            require_agreement({"the input": [(RECORDS, sum(range(RECORDS)))], table: stored})
    return stopwatch.laps[0]
