"""Catalogs that Frazil shares with other engines."""

import dataclasses
import json
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import boto3
import pyarrow as pa
import pytest

from support import events
from support.spark import results, start_spark


@pytest.mark.parametrize("older_layout", [False, True])
def test_a_catalog_that_pyiceberg_made_is_read_and_written(lake, older_layout):
    Path(lake.location).mkdir()
    catalog = lake.catalog()
    catalog.create_namespace("theirs")
    rows = pa.table({"id": [1, 2, 3]})
    catalog.create_table("theirs.numbers", rows.schema).append(rows)
    if older_layout:
        with closing(sqlite3.connect(f"{lake.location}/catalog.db")) as database:
            database.execute("ALTER TABLE iceberg_tables DROP COLUMN iceberg_type")
            refusal = lake.fail("sql", "SELECT * FROM theirs.numbers")
            database.execute(refusal.split("`")[1])

    assert lake.sql("SELECT sum(id) AS total FROM theirs.numbers") == [{"total": 6}]
    events.define(lake)
    lake.run("sql", "CREATE VIEW app.recent AS SELECT id FROM app.events")
    lake.run(*events.delivery(lake, range(3)))
    assert events.ids(lake) == [0, 1, 2]
    assert lake.catalog().list_tables("app") == [("app", "events")]


@pytest.mark.parametrize("name", ["é 🧊", "100%", "a%20b", "what?", "#1", "it's"])
def test_a_lake_in_an_awkward_folder_opens_in_other_engines(lake, name):
    lake = dataclasses.replace(
        lake,
        location=str(lake.folder / name),
        catalog_url=f"sqlite:///{lake.folder}/catalog.db",
    )
    table = events.define(lake)
    lake.run(*events.delivery(lake, range(3)))
    assert events.ids(lake) == [0, 1, 2]
    assert lake.duckdb(table, "SELECT sum(id) AS total FROM {table}") == [{"total": 3}]


def test_glue_lists_the_columns_for_athena(glue_lake, aws):
    namespace = f"app_{uuid.uuid4().hex[:12]}"
    events.define(glue_lake, namespace)
    glue_lake.run(*events.delivery(glue_lake, range(3)))
    table = boto3.client("glue", endpoint_url=aws).get_table(DatabaseName=namespace, Name="events")
    columns = {c["Name"]: c["Type"] for c in table["Table"]["StorageDescriptor"]["Columns"]}
    assert columns == {
        "id": "bigint",
        "_source": "string",
        "_source_partition": "int",
        "_offset": "bigint",
        "_ingested_at": "timestamp",
    }


def test_a_catalogs_address_can_come_from_secrets_manager(lake, aws, postgres):
    secrets = boto3.client("secretsmanager", endpoint_url=aws)
    secret = secrets.create_secret(
        Name=uuid.uuid4().hex, SecretString=json.dumps({"url": postgres})
    )
    by_secret = dataclasses.replace(
        lake, aws_endpoint=aws, catalog_url=f"${{secret:{secret['ARN']}#url}}"
    )
    events.define(by_secret)
    by_secret.run(*events.delivery(by_secret, range(3)))
    assert events.ids(dataclasses.replace(lake, catalog_url=postgres)) == [0, 1, 2]


def test_a_catalog_that_refuses_the_login_is_named_without_the_password(lake, postgres):
    wrong = dataclasses.replace(lake, catalog_url=postgres.replace("frazil@", "nobody:hunter2@"))
    message = wrong.fail("sql", "SELECT * FROM app.events")
    assert postgres.partition("@")[2] in message
    assert "hunter2" not in message


@pytest.mark.parametrize("kind", ["postgres_lake", "glue_lake"])
def test_doctor_passes_an_atomic_catalog(request, kind):
    assert "lost no commit" in request.getfixturevalue(kind).run("doctor")


def test_doctor_finds_that_seaweedfs_rest_catalog_loses_commits(postgres_lake, seaweedfs):
    result = dataclasses.replace(postgres_lake, catalog_url=seaweedfs.catalog).attempt("doctor")
    assert result.returncode == 1
    assert "not atomic" in result.stdout + result.stderr


@pytest.mark.heavy
def test_spark_maintains_a_table_through_the_same_sql_catalog(lake, postgres, python_path):
    lake = dataclasses.replace(lake, catalog_url=postgres)
    events.define(lake)
    lake.run("sql", "CREATE VIEW app.total AS SELECT sum(id) AS total FROM app.events")
    for offsets in (range(5), range(5, 10)):
        lake.run(*events.delivery(lake, offsets))

    def in_spark(*statements):
        return results(lake, start_spark(lake, python_path, statements))[-1]

    total = in_spark(
        "CALL frazil.system.rewrite_manifests('app.events')",
        "CALL frazil.system.expire_snapshots('app.events', TIMESTAMP '2200-01-01 00:00:00')",
        "CREATE TABLE frazil.app.theirs USING iceberg AS SELECT * FROM frazil.app.events",
        "SET spark.sql.ansi.enabled = true",
        "SET spark.sql.ansi.doubleQuotedIdentifiers = true",
        "SELECT * FROM frazil.app.total",
    )
    assert total == [[45]]
    [theirs] = lake.table("app.events").snapshots()
    assert theirs.summary.operation.value == "replace"

    lake.run(*events.delivery(lake, range(5, 15)))
    assert events.ids(lake) == list(range(15))
    assert lake.sql("SELECT sum(id) AS total FROM app.theirs") == [{"total": 45}]
