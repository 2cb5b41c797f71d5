"""Other engines read the pages that Frazil encodes or copies itself, and what a shuffle merged."""

import json
import random

import pytest

from stack import trino
from support.spark import results, start_spark

COLUMNS = "id INT, token TEXT, kind TEXT, page TEXT, late TEXT, amount DOUBLE, tags ARRAY<TEXT>"
FLAT = ["id", "token", "kind", "page", "late", "amount"]
SIZES = [1500, 9000, 3, 40_000, 1001]


def define(lake, columns, sink_columns="", sink_option="infer_schema = 'true'"):
    lake.apply(f"""
        CREATE TABLE input ({columns})
        WITH (connector = 'kafka', bootstrap_servers = '127.0.0.1:9', topic = 't', format = 'json');
        CREATE TABLE output {sink_columns}
        WITH (connector = 'iceberg', namespace = 'app', table = 'pages', {sink_option});
        CREATE STREAMING PIPELINE pages_in AS INSERT INTO output SELECT * FROM input;
    """)


def load(lake, rows):
    lake.run("ingest", "pages_in", "--file", lake.file("".join(json.dumps(r) + "\n" for r in rows)))


def packed(lake):
    """Texts that never repeat, that always do, that come in runs, and that are long missing."""
    define(lake, COLUMNS)
    dice, rows = random.Random(1), []
    for size in SIZES:
        ids = range(len(rows), len(rows) + size)
        rows += [
            {
                "id": number,
                "token": f"{dice.getrandbits(128):032x}é" if number % 7 else None,
                "kind": dice.choice(["", "a", "🧊", "fifteen bytes..", "sixteen bytes...", None]),
                "page": f"https://shop.example/items/{number // 20 % 700}",
                "late": f"only {number}" if number > 50_000 else None,
                "amount": dice.random(),
                "tags": [f"tag {number}"] * (number % 2),
            }
            for number in ids
        ]
        load(lake, rows[ids.start :])
    lake.run("compact", "app.pages", "--force")
    assert len(lake.table("app.pages").scan().plan_files()) == 1
    return rows


def queries(rows):
    """Each with its result. The filters meet bounds and dictionaries."""
    select = f"SELECT {', '.join(FLAT)} FROM {{table}}"
    wanted = {"token": rows[9001]["token"], "kind": "🧊", "late": rows[-1]["late"]}
    yield f"{select} ORDER BY id", [[row[name] for name in FLAT] for row in rows]
    for column, value in wanted.items():
        expected = [[row["id"]] for row in rows if row[column] == value]
        yield f"SELECT id FROM {{table}} WHERE {column} = '{value}' ORDER BY id", expected


def test_pyiceberg_and_duckdb_read_a_packed_file(lake):
    rows = packed(lake)
    assert lake.pyiceberg("app.pages", *FLAT, "tags") == rows
    for query, expected in queries(rows):
        assert [list(row.values()) for row in lake.duckdb("app.pages", query)] == expected


@pytest.mark.heavy
@pytest.mark.jvm
def test_spark_reads_a_packed_file(shared_lake, python_path):
    statements, expected = zip(*queries(packed(shared_lake)), strict=True)
    statements = [it.format(table="frazil.app.pages") for it in statements]
    assert results(shared_lake, start_spark(shared_lake, python_path, statements)) == [*expected]


@pytest.mark.heavy
def test_trino_reads_a_packed_file(shared_lake, own_processes):
    lake, rows = shared_lake, packed(shared_lake)
    catalog = trino.postgres_catalog(lake.catalog_url, "http://127.0.0.1:9", lake.location)
    address = trino.start(own_processes, catalog)
    for query, expected in queries(rows):
        assert trino.query(address, query.format(table="app.pages")) == expected


def test_a_backlog_of_random_keys_is_merged_in_one_commit(lake):
    columns = "id TEXT, total INT"
    define(lake, columns, f"({columns}, PRIMARY KEY (id))", "'write.upsert.enabled' = 'true'")
    dice, expected = random.Random(2), {}
    for backlog in (1, 2):
        for _ in range(4):
            rows = [{"id": f"key {dice.randrange(30_000)}", "total": n} for n in range(6000)]
            load(lake, rows)
            expected |= {row["id"]: row["total"] for row in rows}
        lake.run("compact", "app.pages", "--memory", "2MB")
        operations = [it.summary.operation.value for it in lake.table("app.pages").snapshots()]
        assert len([it for it in operations if it != "replace"]) == backlog
        for stored in (lake.pyiceberg("app.pages"), lake.duckdb("app.pages")):
            assert sorted((row["id"], row["total"]) for row in stored) == sorted(expected.items())
