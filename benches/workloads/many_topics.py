"""A whole database: 150 topics of changes, replicated and merged by one `frazil serve`."""

from functools import partial

import requests
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from benches.harness import MB, Bench, BenchError, Result, Stopwatch, orders, require_agreement
from benches.harness.peers import duckdb_with_iceberg, iceberg_scan
from stack import services
from stack.processes import free_port, listens, wait_until

TABLES = [f"t{number:03}" for number in range(150)]
ORDERS_A_TOPIC = 5_000
SECONDS = 600


def run(bench: Bench) -> Result:
    count = bench.scaled(ORDERS_A_TOPIC, at_least=10)
    files = [orders.inserts(count), orders.changes(count // 2, range(count))]
    changes = [line for file in files for line in file.read_bytes().splitlines()]
    with bench.servers() as servers:
        broker, port = services.broker(servers), free_port()
        fill(broker, changes)
        lake = bench.lake(definitions(broker))
        command = [lake.binary, "serve", "--listen", f"127.0.0.1:{port}"]
        servers.start("serve", command, lake.environment(), lambda: listens(port))
        serve = Stopwatch(servers.pid("serve"))
        with serve.lap():
            for table in TABLES:
                url = f"http://127.0.0.1:{port}/v1/tables/bench.{table}"
                wait_until(table, partial(is_merged, url, len(changes)), SECONDS)

    answers = {"the input": orders.final_rows(files)}
    with duckdb_with_iceberg() as session:
        for table in TABLES:
            scan = iceberg_scan(lake.metadata_location(f"bench.{table}"))
            answers[table] = session.execute(orders.CHECKSUM.format(table=scan)).fetchall()
    require_agreement(answers)

    usage, result = serve.laps[0], Result("Many topics in one process")
    case = f"{len(TABLES)} topics of {len(changes):,} changes, with the wait for a scheduled merge"
    result.add(case, "Frazil", usage)
    result.at_most("peak memory in MB", usage.peak_bytes / MB, 1000)
    return result


def definitions(broker: str) -> str:
    return rf"""
        CREATE TABLE shop ({orders.COLUMN_LIST}, PRIMARY KEY (id))
        WITH (connector = 'kafka', bootstrap_servers = '{broker}',
              topic_pattern = 'shop\.public\..*', format = 'debezium_json');
        CREATE TABLE copies
        WITH (connector = 'iceberg', namespace = 'bench', schedule = '* * * * *');
        CREATE STREAMING PIPELINE shop_in AS INSERT INTO copies SELECT * FROM shop;
    """


def fill(broker: str, changes: list[bytes]) -> None:
    """Every topic gets the same changes."""
    settings: dict[str, str | int | float | bool] = {"bootstrap.servers": broker}
    admin, producer = AdminClient(settings), Producer({**settings, "compression.type": "lz4"})
    topics = [NewTopic(f"shop.public.{table}", 1, 1) for table in TABLES]
    for topic, creation in admin.create_topics(topics).items():
        creation.result(SECONDS)
        for change in changes:
            producer.produce(topic, change)
        if producer.flush(SECONDS):
            raise BenchError("the broker did not take all the records")


def is_merged(table_url: str, changes: int) -> bool:
    if requests.get(f"{table_url}_changelog", timeout=SECONDS).json().get("rows") != changes:
        return False
    return bool(requests.get(table_url, timeout=SECONDS).json()["unmerged_changes"] == 0)
