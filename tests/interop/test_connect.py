"""Each engine reads a lake through `serve`, with the set-up that `frazil connect` prints."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
from duckdb_extensions import import_extension

from benches.harness.peers import duckdb_with_iceberg
from stack import trino
from stack.processes import Processes, free_port, listens, wait_until
from support.lake import finish
from support.servers import scratch_folder

TOKEN = "a-token-for-this-test-only"
MERGED = [[1, "new"], [2, "new"], [3, "new"]]
LIVE = [[1, "paid"], [3, "new"], [4, "new"]]
ORDERS = "SELECT id, status FROM {} ORDER BY id"

SCRIPT = """
CREATE TABLE cdc (id BIGINT, status TEXT, PRIMARY KEY (id)) WITH (
  connector = 'kafka', bootstrap_servers = '127.0.0.1:9', topic = 'cdc', format = 'debezium_json');
CREATE TABLE sink WITH (connector = 'iceberg', table = 'shop.orders', schedule = '0 0 29 2 *');
CREATE STREAMING PIPELINE orders_in AS INSERT INTO sink SELECT * FROM cdc;
"""

SPARK = """
import json, pathlib, sys
from benches.harness.peers import spark_session
with spark_session(pathlib.Path(sys.argv[1])) as spark:
    for name, value in json.loads(sys.argv[2]).items():
        spark.conf.set(name, value)
    print(json.dumps([spark.sql(query).collect() for query in sys.argv[3:]]))
"""


def ingest(lake, *changes):
    lines = (
        {"op": op, "before" if op == "d" else "after": {"id": key, "status": status}}
        for op, key, status in changes
    )
    lake.run("ingest", "orders_in", "--file", lake.file("\n".join(map(json.dumps, lines))))


@pytest.fixture
def connect(request, monkeypatch):
    """Gives an engine's set-up for a served lake that has merged and unmerged changes."""
    kind, token = request.param
    lake = request.getfixturevalue(kind)
    if token:
        monkeypatch.setenv("FRAZIL_TOKEN", token)
        lake = replace(lake, variables={"FRAZIL_TOKEN": token})
    lake.apply(SCRIPT)
    ingest(lake, *[("c", key, status) for key, status in MERGED])
    lake.run("compact", "--force")
    ingest(lake, ("u", 1, "paid"), ("d", 2, None), ("c", 4, "new"))
    lake.run("sql", "STOP PIPELINE orders_in")
    port = free_port()
    server = lake.start("serve", "--listen", f"127.0.0.1:{port}")
    try:
        wait_until("frazil serve", lambda: listens(port))
        yield lambda engine: lake.run("connect", engine, "--url", f"http://127.0.0.1:{port}")
    finally:
        server.terminate()
        finish(server)


def on(*lakes):
    return pytest.mark.parametrize("connect", lakes, indirect=True, ids=lambda lake: lake[0])


@on(("lake", None), ("postgres_lake", TOKEN))
def test_duckdb(connect):
    with duckdb_with_iceberg() as session:
        for extension in ("httpfs", "aws"):
            import_extension(extension, con=session)
        session.execute(connect("duckdb").replace("getenv('FRAZIL_TOKEN')", f"'{TOKEN}'"))
        for table, rows in [("lake.shop.orders", MERGED), ("shop.orders_live", LIVE)]:
            assert list(map(list, session.sql(ORDERS.format(table)).fetchall())) == rows


@on(("lake", None), ("postgres_lake", TOKEN))
def test_pyiceberg(connect):
    names = {}
    exec(connect("pyiceberg"), names)
    rows = names["catalog"].load_table("shop.orders").scan().to_arrow().to_pylist()
    assert sorted([row["id"], row["status"]] for row in rows) == MERGED


@pytest.mark.heavy
@on(("lake", None), ("postgres_lake", TOKEN))
def test_trino(connect):
    settings, _, live = connect("trino").partition("\n# Live view")
    properties = dict(line.split("=", 1) for line in settings.splitlines() if "=" in line)
    live_query = "\n".join(line.lstrip("#") for line in live.splitlines()[1:])
    with scratch_folder() as folder:
        processes = Processes(folder)
        try:
            address = trino.start(processes, properties)
            assert trino.query(address, ORDERS.format("shop.orders")) == MERGED
            view = "(" + live_query.replace('"lake".', "") + ")"
            assert trino.query(address, ORDERS.format(view)) == LIVE
        finally:
            processes.stop_all()


@pytest.mark.heavy
@on(("lake", TOKEN))
def test_spark(connect, tmp_path):
    words = shlex.split(os.path.expandvars(connect("spark")), comments=True)
    options = dict(word.split("=", 1) for word in words if word.startswith("spark.sql.catalog."))
    queries = [ORDERS.format(f"lake.shop.{name}") for name in ("orders", "orders_live")]
    command = [sys.executable, "-c", SPARK, tmp_path, json.dumps(options), *queries]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert json.loads(printed.splitlines()[-1]) == [MERGED, LIVE]
