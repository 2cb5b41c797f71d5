"""`frazil serve` under heavy queries, careless clients and many pipelines."""

import json
import resource
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from benches.harness.measure import process_tree
from stack.processes import wait_until
from support.server import TOKEN, serving

# None of these ends within an hour, and none gives its thread a moment to notice a limit.
ENDLESS = {
    "join": "SELECT count(*) AS n FROM range(3000000) a, range(3000000) b"
    " WHERE a.value + b.value = -1",
    "planning": "SELECT levenshtein(repeat('a', 3000000), repeat('b', 3000000)) AS n",
    "one call": "SELECT levenshtein(repeat('a', 3000000 + value), repeat('b', 3000000)) AS n"
    " FROM range(1)",
}
GIGABYTE_OF_TEXT = "length(replace(repeat('a', 100000), 'a', repeat('b', 10000)))"


def pipelines(topic, count=1):
    source = f"""
        CREATE TABLE events (id BIGINT) WITH (connector = 'kafka', format = 'json',
            bootstrap_servers = '{topic.broker}', topic = '{topic.name}');"""
    return source + "".join(
        f"""CREATE STREAMING PIPELINE p{number} WITH (checkpoint_interval = '1 second')
            AS INSERT INTO app.t{number} SELECT * FROM events;"""
        for number in range(count)
    )


def ids(lake, number=0):
    return sorted(row["id"] for row in lake.pyiceberg(f"app.t{number}", "id"))


def connect(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])))


def send(server, sql, withheld=0):
    """A request whose answer is not read, less the last bytes of its body."""
    client, body = connect(server), json.dumps({"sql": sql})
    head = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(body)}"
    request = f"POST /v1/sql HTTP/1.1\r\n{head}\r\n\r\n{body}".encode()
    client.sendall(request[: len(request) - withheld])
    return client


def is_alive(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def workers(server):
    return [pid for pid in process_tree(server.process.pid)[1:] if is_alive(pid)]


def limit_files(server, count):
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (count, count))


def test_endless_queries_and_refreshes_stop_neither_ingest_nor_status_nor_sigterm(lake, topic):
    lake.apply(f"{pipelines(topic)} CREATE MATERIALIZED VIEW app.slow AS {ENDLESS['join']}")
    with (
        serving(lake, "--job-interval", "1s", "--request-timeout", "1h") as server,
        ExitStack() as clients,
    ):
        for sql in 2 * list(ENDLESS.values()):
            clients.enter_context(send(server, sql))
        wait_until("four queries and the refresh", lambda: len(workers(server)) == 5)
        topic.produce([{"id": 1}])
        wait_until("the commit", lambda: ids(lake) == [1])
        assert server.get("/health")["status"] == "ok"
        assert server.pipeline("p0")["records"] == 1

        started = workers(server)
        server.process.terminate()
        assert server.process.wait(120) == 0
        wait_until("the workers' end", lambda: not any(map(is_alive, started)))


def test_the_time_limit_ends_a_query_wherever_it_is(lake):
    with serving(lake, "--request-timeout", "2s") as server:
        for sql in ENDLESS.values():
            reply = server.attempt(sql)
            assert (reply.status_code, reply.json()["error"]["kind"]) == (504, "limit"), sql
            wait_until("the query's end", lambda: not workers(server))


def test_a_client_that_leaves_and_a_server_that_is_killed_each_end_a_query(lake):
    with serving(lake, "--request-timeout", "1h") as server:
        with send(server, ENDLESS["planning"]):
            wait_until("the query", lambda: workers(server))
        wait_until("its end", lambda: not workers(server))

        with send(server, ENDLESS["planning"]):
            wait_until("the query", lambda: workers(server))
            (worker,) = workers(server)
            server.process.kill()
            wait_until("its end", lambda: not is_alive(worker))


def test_the_memory_limit_ends_a_query_and_a_refresh_and_nothing_else(lake):
    with serving(lake, "--query-memory", "200MB", "--job-interval", "1s") as server:
        reply = server.attempt(f"SELECT {GIGABYTE_OF_TEXT}")
        assert reply.status_code == 400
        assert "more memory than its limit of 200 MB" in reply.json()["error"]["message"]
        assert server.sql("SELECT 1 AS one") == [{"one": 1}]

        server.sql(f"CREATE MATERIALIZED VIEW app.large AS SELECT {GIGABYTE_OF_TEXT} AS n")
        wait_until("the view's failure", lambda: "200 MB" in str(server.get("/v1/views")))


def test_a_join_whose_left_side_exceeds_the_memory_limit_says_so(lake):
    join = """SELECT count(*) FROM range(100000) a, range(100000) b, range(100000) c
              WHERE a.value + b.value + c.value = -1"""
    with serving(lake, "--query-memory", "200MB") as server:
        reply = server.attempt(join)
        assert reply.status_code == 400
        assert "more memory than its limit" in reply.json()["error"]["message"]


def test_a_query_that_has_answered_leaves_nothing_computing(lake):
    with serving(lake) as server:
        # The other branch has begun by the time that this one has its row.
        brief = ENDLESS["one call"].replace("3000000", "5000")
        assert server.sql(f"({brief} UNION ALL {ENDLESS['one call']}) LIMIT 1") == [{"n": 5000}]
        wait_until("its end", lambda: not workers(server))


def test_stalled_and_idle_clients_take_neither_turns_nor_the_pipelines_files(lake, topic):
    lake.apply(pipelines(topic))
    with serving(lake, "--request-timeout", "1h") as server:
        limit_files(server, 350)
        with ExitStack() as clients:
            for _ in range(8):
                clients.enter_context(send(server, "SELECT 1", withheld=5))
            assert server.sql("SELECT 1 AS one") == [{"one": 1}]
            for _ in range(360):
                clients.enter_context(connect(server))
            topic.produce([{"id": 1}])
            wait_until("the commit", lambda: ids(lake) == [1])
        assert server.get("/health")["status"] == "ok"
        assert "Too many open files" not in server.log.read_text()


@pytest.mark.parametrize("count", [60, pytest.param(500, marks=pytest.mark.heavy)])
def test_threads_and_files_do_not_grow_with_the_pipelines(lake, topic, count):
    lake.apply(pipelines(topic, count))
    topic.produce([{"id": 1}])
    with serving(lake) as server:
        limit_files(server, 1024)
        for number in range(count):
            wait_until("a commit", lambda number=number: ids(lake, number) == [1])
        assert len(list(Path(f"/proc/{server.process.pid}/task").iterdir())) < 200
        assert "ERROR" not in server.log.read_text()
