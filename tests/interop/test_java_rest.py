"""The commands against a REST catalog that applies requests with Iceberg's Java library."""

import json
from pathlib import Path

import pytest
import requests

from support import changes
from support.changes import Feed, change
from support.java_rest import java_catalog, running_jvm
from support.lake import Lake

pytestmark = [pytest.mark.heavy, pytest.mark.jvm]


@pytest.fixture(scope="module")
def jvm():
    with running_jvm() as gateway:
        yield gateway


@pytest.fixture
def lake(tmp_path, jvm, postgres):
    with java_catalog(jvm, postgres, tmp_path / "warehouse") as catalog:
        yield Lake(tmp_path, str(tmp_path / "lake"), catalog.url)
    assert catalog.refusals == []


def define_clicks(lake, columns="id BIGINT, url TEXT", layout="", sink=""):
    source = "connector = 'kafka', format = 'json'"
    changes.define(lake, "clicks", columns, source=source, layout=layout, sink=sink)


def click(lake, **row):
    lake.run("ingest", "clicks", "--file", lake.file(json.dumps(row), ".jsonl"))


def rows(lake, table, *columns):
    return sorted(tuple(row[name] for name in columns) for row in lake.pyiceberg(f"shop.{table}"))


def view(lake, name):
    """The current version's columns and its SQL for Trino, or None if there is no such view."""
    answer = requests.get(f"{lake.catalog_url}/v1/namespaces/shop/views/{name}")
    if answer.status_code == 404:
        return None
    metadata = answer.json()["metadata"]
    versions = {it["version-id"]: it for it in metadata["versions"]}
    version = versions[metadata["current-version-id"]]
    [schema] = (it for it in metadata["schemas"] if it["schema-id"] == version["schema-id"])
    texts = {it["dialect"]: it["sql"] for it in version["representations"]}
    return [field["name"] for field in schema["fields"]], texts["trino"]


def test_columns_change_and_change_back(lake):
    define_clicks(lake)
    click(lake, id=1, url="a")
    define_clicks(lake, "id BIGINT, url TEXT, extra INT")
    click(lake, id=2, url="b", extra=7)
    assert rows(lake, "clicks", "id", "extra") == [(1, None), (2, 7)]

    define_clicks(lake)
    lake.run("sql", "ALTER TABLE shop.clicks DROP COLUMN extra")
    assert "extra" not in lake.table("shop.clicks").schema().column_names
    lake.run("sql", "ALTER TABLE shop.clicks RENAME COLUMN url TO link")
    assert rows(lake, "clicks", "id", "link") == [(1, "a"), (2, "b")]
    lake.run("sql", "ALTER TABLE shop.clicks RENAME COLUMN link TO url")

    define_clicks(lake, "id BIGINT, url TEXT, extra INT")
    click(lake, id=3, url="c", extra=8)
    assert rows(lake, "clicks", "url", "extra") == [("a", None), ("b", None), ("c", 8)]


def test_the_layout_changes_and_changes_back(lake):
    plain = ("", "", [], [])
    by_url = ("PARTITIONED BY (url)", "sort_order = 'id DESC'", ["identity"], [1])
    by_id = ("PARTITIONED BY (bucket(2, id))", "sort_order = 'url'", ["bucket[2]"], [2])
    for number, (layout, sink, transforms, order) in enumerate([by_url, by_id, by_url, plain]):
        define_clicks(lake, layout=layout, sink=sink)
        click(lake, id=number, url="a")
        table = lake.table("shop.clicks")
        assert [str(field.transform) for field in table.spec().fields] == transforms
        assert [field.source_id for field in table.sort_order().fields] == order

    define_clicks(lake, sink="'snapshot.retention' = '1ms'")
    lake.run("compact", "--force")
    assert len(lake.table("shop.clicks").snapshots()) == 1
    assert rows(lake, "clicks", "id") == [(0,), (1,), (2,), (3,)]


def test_a_view_changes_and_changes_back(lake):
    define_clicks(lake)
    click(lake, id=1, url="a")
    for columns, limit in [("id", 1), ("id", 2), ("id", 1), ("id, url", 1), ("id", 3)]:
        query = f'SELECT {columns} FROM "shop"."clicks" WHERE id > {limit}'
        lake.apply(f"CREATE VIEW shop.recent AS {query}")
        assert view(lake, "recent") == (columns.split(", "), query)
    lake.run("sql", "DROP VIEW shop.recent")
    assert view(lake, "recent") is None


def test_a_view_changes_after_another_engine_has_added_a_dialect(lake):
    define_clicks(lake)
    click(lake, id=1)
    lake.apply("CREATE VIEW shop.recent AS SELECT id FROM shop.clicks")
    url = f"{lake.catalog_url}/v1/namespaces/shop/views/recent"
    [version] = requests.get(url).json()["metadata"]["versions"]
    version["representations"].append({"type": "sql", "dialect": "hive", "sql": "SELECT 1"})
    updates = [
        {"action": "add-view-version", "view-version": version},
        {"action": "set-current-view-version", "view-version-id": -1},
    ]
    requests.post(url, json={"requirements": [], "updates": updates}).raise_for_status()

    lake.apply("CREATE VIEW shop.recent AS SELECT url FROM shop.clicks")
    assert view(lake, "recent")[0] == ["url"]


@pytest.mark.parametrize("starts_in", [2, 3])
def test_a_keyed_table_and_its_views_follow_changes_into_format_3(lake, starts_in):
    def define(columns, version):
        sink = f"'format-version' = '{version}'"
        changes.define(lake, "orders", f"{columns}, PRIMARY KEY (id)", sink=sink)

    define("id INT, total INT", starts_in)
    feed = Feed(lake, "orders")
    feed.send(*(change("c", key, id=key, total=1) for key in range(1, 21)))
    lake.run("compact")
    lake.apply("CREATE MATERIALIZED VIEW shop.sales AS SELECT sum(total) AS total FROM shop.orders")
    feed.send(change("d", 21, id=1))
    lake.run("compact")
    lake.run("refresh")
    assert rows(lake, "sales", "total") == [(19,)]

    define("id INT, total INT, note TEXT", 3)
    feed.send(change("u", 22, id=2, total=5, note="late"))
    lake.run("compact")
    lake.run("refresh")
    assert lake.table("shop.orders").format_version == 3
    untouched = [(key, 1, None) for key in range(3, 21)]
    assert rows(lake, "orders", "id", "total", "note") == [(2, 5, "late"), *untouched]
    assert rows(lake, "sales", "total") == [(23,)]
    columns, query = view(lake, "orders_live")
    assert "note" in columns
    assert "note" in query


def test_a_table_is_renamed_dropped_and_brought_back(lake):
    changes.define(lake, "orders", "id INT, PRIMARY KEY (id)")
    Feed(lake, "orders").send(change("c", 1, id=1))
    lake.run("compact")
    lake.run("sql", "STOP PIPELINE orders; ALTER TABLE shop.orders RENAME TO sales")
    assert view(lake, "orders_live") is None
    assert "sales_changelog" in view(lake, "sales_live")[1]

    lake.run("sql", "DROP TABLE shop.sales CASCADE")
    assert (lake.catalog().list_tables("shop"), view(lake, "sales_live")) == ([], None)
    lake.run("sql", "UNDROP TABLE shop.sales")
    assert rows(lake, "sales", "id") == [(1,)]
    assert "sales_changelog" in view(lake, "sales_live")[1]


def test_an_erasure_deletes_the_files_of_a_table_that_took_a_dropped_ones_name(lake):
    """Java would give both the same folder."""
    define_clicks(lake)
    click(lake, id=1)
    dropped = lake.table("shop.clicks").location()
    lake.run("sql", "DROP TABLE shop.clicks CASCADE")
    define_clicks(lake)
    click(lake, id=2)
    assert lake.table("shop.clicks").location() != dropped

    erase = ("erase", "shop.clicks", "--where", "id = 2")
    assert "The old files are deleted." in lake.run(*erase, "--now")
    assert rows(lake, "clicks", "id") == []
    assert not list(Path(lake.table("shop.clicks").location()).rglob("*.parquet"))


def test_a_rebuild_changes_a_type(lake, broker, topic):
    def script(kind):
        return f"""
            CREATE TABLE events (id {kind}) WITH (connector = 'kafka', format = 'json',
                bootstrap_servers = '{broker}', topic = '{topic.name}');
            CREATE STREAMING PIPELINE events_in AS INSERT INTO shop.events SELECT * FROM events;
        """

    changes.produce(topic, [changes.Message(None, '{"id": 1}')])
    lake.apply(script("INT"))
    lake.run("ingest", "events_in")
    lake.run("sql", "ALTER PIPELINE events_in REBUILD")
    assert rows(lake, "events", "id") == [(1,)]
    lake.run("apply", lake.file(script("TEXT"), ".sql"), "--rebuild", "events_in")
    assert rows(lake, "events", "id") == [("1",)]


def test_doctor_passes(lake):
    assert "lost no commit" in lake.run("doctor")
