"""The functions' real binaries on the Lambda emulator, where they can invoke one another."""

import io
import json
import shlex
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from stack import functions
from stack.processes import wait_until
from support import events
from support.kafka import Topic, lambda_event
from support.lake import binary


class Deployed:
    """One function. `prelude` is shell that each of its processes runs first."""

    def __init__(self, lake, kind, memory_mb=2048, prelude="", **variables):
        self.lambdas = functions.client("lambda", lake.aws_endpoint)
        self.name = f"{kind}-{uuid.uuid4().hex[:8]}"
        program = shlex.quote(str(binary(functions.BINARIES[kind])))
        self.log = lake.folder / f"{self.name}.log"
        bootstrap = f"#!/bin/sh\n{prelude}\nexec {program} >>{shlex.quote(str(self.log))}\n"
        variables |= {"FRAZIL_LAKE": lake.location, "FRAZIL_CATALOG": lake.catalog_url}
        functions.create(self.lambdas, self.name, {"ZipFile": zipped(bootstrap)}, variables)
        self.lambdas.update_function_configuration(
            FunctionName=self.name, MemorySize=memory_mb, Timeout=900
        )
        self.lambdas.get_waiter("function_updated_v2").wait(FunctionName=self.name)
        self.lambdas.put_function_event_invoke_config(
            FunctionName=self.name, MaximumRetryAttempts=0
        )

    def attempt(self, event):
        payload = event if isinstance(event, str) else json.dumps(event)
        reply = self.lambdas.invoke(FunctionName=self.name, Payload=payload.encode())
        return json.load(reply["Payload"])

    def invoke(self, event):
        answer = self.attempt(event)
        assert "errorMessage" not in answer, answer
        return answer

    def logged(self, member):
        """That member of each log line which has it. Every line must be JSON."""
        lines = map(json.loads, self.log.read_text().splitlines())
        return [line[member] for line in lines if member in line]


def zipped(bootstrap):
    entry, content = zipfile.ZipInfo("bootstrap"), io.BytesIO()
    entry.external_attr = 0o100755 << 16
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(entry, bootstrap)
    return content.getvalue()


@pytest.fixture
def shop(glue_lake):
    """The namespace of a keyed table `orders` and a view `totals`."""
    namespace = f"shop_{uuid.uuid4().hex[:8]}"
    glue_lake.apply(f"""
        CREATE TABLE orders_cdc (id BIGINT, total BIGINT, note TEXT, PRIMARY KEY (id))
        WITH (connector = 'kafka', bootstrap_servers = '{events.NO_BROKER}', topic = 'orders',
              format = 'debezium_json');
        CREATE STREAMING PIPELINE orders_in WITH (mode = 'push') AS
        INSERT INTO {namespace}.orders SELECT * FROM orders_cdc;
        CREATE MATERIALIZED VIEW {namespace}.totals AS
        SELECT sum(total) AS total FROM {namespace}.orders;""")
    return namespace


def upserts(offsets, keys, note_bytes=0):
    """The change at each offset sets the total of one key to that offset."""
    rows = {
        at: {"id": at % keys, "total": at, "note": Random(at).randbytes(note_bytes // 2).hex()}
        for at in offsets
    }
    return lambda_event("orders", {at: {"op": "u", "after": row} for at, row in rows.items()})


def test_a_round_starts_what_is_due_and_the_next_starts_nothing(glue_lake, shop):
    ingest = Deployed(glue_lake, "ingest")
    ingest.invoke(upserts(range(5), keys=3))
    assert ingest.logged("Records") == [5]

    compact, refresh = Deployed(glue_lake, "compact"), Deployed(glue_lake, "refresh")
    assert compact.invoke({}) == {"started": [f"{shop}.orders"]}
    wait_until("the merge", lambda: len(glue_lake.pyiceberg(f"{shop}.orders")) == 3)
    assert refresh.invoke({}) == {"started": [f"{shop}.totals"]}
    wait_until("the view", lambda: glue_lake.pyiceberg(f"{shop}.totals") == [{"total": 9}])

    assert compact.invoke({}) == refresh.invoke({}) == {"started": []}
    assert "does not exist" in compact.attempt({"table": f"{shop}.none"})["errorMessage"]
    assert "unknown field" in refresh.attempt({"veiw": "totals"})["errorMessage"]


def test_a_large_merge_is_spread_commits_once_and_redoes_a_lost_task(glue_lake, shop, tmp_path):
    keys, changes, batch = 12_000, 18_000, 3_000
    for first in range(0, changes, batch):
        event = upserts(range(first, first + batch), keys, note_bytes=4000)
        glue_lake.run("ingest", "orders_in", "--event", glue_lake.file(event))
    # The first process plans. The second takes a task and falls silent. It must not exit, since
    # the emulator then ends every process of the function.
    marks = shlex.quote(str(tmp_path))
    prelude = f"""
        if ! mkdir {marks}/planner && mkdir {marks}/lost; then
            curl -s --noproxy '*' "$AWS_LAMBDA_RUNTIME_API/2018-06-01/runtime/invocation/next"
            exec sleep 900
        fi"""
    compact = Deployed(glue_lake, "compact", memory_mb=128, prelude=prelude)

    assert compact.invoke({"table": f"{shop}.orders"})["tables"][0]["merged_changes"] == changes

    messages = compact.logged("message")
    assert messages.count("ran a task of a compaction") >= 2
    assert "a task was lost" in messages
    assert len(glue_lake.table(f"{shop}.orders").snapshots()) == 1
    rows = glue_lake.pyiceberg(f"{shop}.orders", "id", "total")
    expected = {offset % keys: offset for offset in range(changes)}
    assert sorted((row["id"], row["total"]) for row in rows) == sorted(expected.items())


def test_a_pull_splits_its_partitions_among_invocations(glue_lake, broker):
    topic = Topic(broker, partitions=3)
    table = events.define(glue_lake, f"app_{uuid.uuid4().hex[:8]}", broker, topic.name)
    for partition in range(3):
        topic.produce(events.records([partition]), partition)
    ingest = Deployed(glue_lake, "ingest", FRAZIL_PIPELINE=events.PIPELINE)

    assert ingest.invoke({"shards": 3})["records"] == 1
    wait_until("the other shards", lambda: ingest.logged("Records") == [1, 1, 1])
    assert events.ids(glue_lake, table) == [0, 1, 2]
    assert "shards" in ingest.attempt({"shards": 0})["errorMessage"]


def test_an_event_of_an_open_transaction_is_answered_once_that_has_ended(glue_lake, topic):
    table = events.define(glue_lake, f"app_{uuid.uuid4().hex[:8]}", topic.broker, topic.name)
    ingest = Deployed(glue_lake, "ingest", FRAZIL_PIPELINE=events.PIPELINE)
    topic.produce(events.records([0]))
    producer = topic.producer(transactional_id=topic.name, transaction_timeout_ms=600_000)
    producer.init_transactions()
    producer.begin_transaction()
    topic.produce(events.records([1]), producer=producer)
    event = lambda_event(topic.name, dict(enumerate(events.records([0, 1]))))

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(ingest.invoke, event)
        wait_until("the record before it", lambda: events.ids(glue_lake, table) == [0])
        assert not answer.done()
        producer.commit_transaction()
        assert answer.result()["rows"] == 2
    assert ingest.invoke(event)["already_covered"] == 2
    assert events.ids(glue_lake, table) == [0, 1]


def test_a_batch_is_refused_unless_exactly_one_pipeline_reads_its_topic(glue_lake, shop):
    glue_lake.apply(f"""
        CREATE STREAMING PIPELINE copy_in WITH (mode = 'push')
        AS INSERT INTO {shop}.copy SELECT * FROM orders_cdc""")
    shared = Deployed(glue_lake, "ingest")
    assert "no pipeline" in shared.attempt(events.event(range(1)))["errorMessage"]
    assert "FRAZIL_PIPELINE" in shared.attempt(upserts(range(1), keys=1))["errorMessage"]

    Deployed(glue_lake, "ingest", FRAZIL_PIPELINE="copy_in").invoke(upserts(range(1), keys=1))
    assert len(glue_lake.pyiceberg(f"{shop}.copy_changelog")) == 1
    assert glue_lake.pyiceberg(f"{shop}.orders_changelog") == []


def test_the_api_function_serves_sql_the_catalog_and_the_console(glue_lake, shop):
    api = Deployed(glue_lake, "api")

    def call(method, path, body="", **headers):
        request = {"method": method, "path": path, "protocol": "HTTP/1.1", "sourceIp": "127.0.0.1"}
        return api.invoke(
            {
                "version": "2.0",
                "routeKey": "$default",
                "rawPath": path,
                "rawQueryString": "",
                "headers": {"host": "api.example", **headers},
                "requestContext": {"stage": "$default", "timeEpoch": 0, "http": request},
                "body": body,
                "isBase64Encoded": False,
            }
        )

    query = json.dumps({"sql": f"SELECT count(*) AS n FROM {shop}.orders_live"})
    assert json.loads(call("POST", "/v1/sql", query)["body"])["results"][0]["rows"] == [{"n": 0}]
    assert call("POST", "/v1/sql", query, origin="https://other.example")["statusCode"] == 403
    assert (
        "metadata-location" in call("GET", f"/iceberg/v1/namespaces/{shop}/tables/orders")["body"]
    )
    assert "<html" in call("GET", "/")["body"]
