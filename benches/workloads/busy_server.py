"""The rate of commits and the answers of `/health`, alone and while heavy queries never pause."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from threading import Event

import requests

from benches.harness import Bench, BenchError, Lake, Result, Stopwatch, peers, require_agreement
from stack import services
from stack.processes import free_port, listens, wait_until
from support.kafka import Topic, encode

SECONDS = 10
CLIENTS = 6
RECORDS_A_TICK, TICK_SECONDS = 200, 0.02
HEAVY = "SELECT count(*) FROM bench.t a, bench.t b, bench.t c WHERE a.n + b.n + c.n = -1"


def run(bench: Bench) -> Result:
    result, rates, numbers = Result("Commits beside heavy queries"), [], count()
    with bench.servers() as servers, ThreadPoolExecutor(CLIENTS) as clients:
        topic, port, done = Topic(services.broker(servers)), free_port(), Event()
        lake, url = bench.lake(definitions(topic)), f"http://127.0.0.1:{port}"
        topic.produce({"n": next(numbers)} for _ in range(20_000))
        lake.run("ingest", "p")
        command = [lake.binary, "serve", "--listen", f"127.0.0.1:{port}"]
        servers.start("serve", command, lake.environment(), lambda: listens(port))
        server, producer = Stopwatch(servers.pid("serve")), topic.producer()
        try:
            for case, busy in [("no queries", 0), (f"{CLIENTS} clients with cross joins", CLIENTS)]:
                queries = [clients.submit(query_until, done, url) for _ in range(busy)]
                before, slowest = commits(lake), 0.0
                end = time.monotonic() + bench.scaled(SECONDS)
                with server.lap():
                    while time.monotonic() < end:
                        for _ in range(RECORDS_A_TICK):
                            producer.produce(topic.name, encode({"n": next(numbers)}))
                        producer.poll(0)
                        health = requests.get(f"{url}/health", timeout=SECONDS)
                        health.raise_for_status()
                        slowest = max(slowest, 1000 * health.elapsed.total_seconds())
                        time.sleep(TICK_SECONDS)
                rates.append((commits(lake) - before) / server.laps[-1].seconds)
                details = {"commits/s": rates[-1], "ms for the slowest /health": slowest}
                result.add(case, "Frazil", server.laps[-1], details)
        finally:
            done.set()
        for query in queries:
            query.result()
        producer.flush()
        sent = next(numbers)
        wait_until("the last records", lambda: stored(lake)[0] >= sent)
    require_agreement({"the input": [(sent, sum(range(sent)))], "Frazil": [stored(lake)]})
    result.at_least("share of the commit rate that is kept", rates[1] / rates[0], 0.5)
    result.at_most("slowest /health in ms", slowest, 1000)
    return result


def definitions(topic: Topic) -> str:
    return f"""
        CREATE TABLE numbers (n BIGINT) WITH (connector = 'kafka', format = 'json',
            bootstrap_servers = '{topic.broker}', topic = '{topic.name}');
        CREATE STREAMING PIPELINE p WITH (checkpoint_interval = '100 ms')
        AS INSERT INTO bench.t SELECT * FROM numbers;"""


def query_until(done: Event, url: str) -> None:
    while not done.is_set():
        with suppress(requests.ReadTimeout):
            reply = requests.post(f"{url}/v1/sql", json={"sql": HEAVY}, timeout=3)
            raise BenchError(f"the query was no load, since it ended: {reply.text}")


def commits(lake: Lake) -> int:
    return int(lake.snapshot("bench.t")["sequence-number"])


def stored(lake: Lake) -> tuple[int, int]:
    query = "SELECT count(*), sum(n) FROM {table}"
    ((rows, total),) = peers.read_back(lake.metadata_location("bench.t"), query)
    return int(str(rows)), int(str(total))
