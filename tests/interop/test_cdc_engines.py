"""Keyed tables beside the real thing: Spark and Trino."""

import random

import pytest

from stack import trino
from support import changes
from support.changes import Feed, change, comparable
from support.spark import results, start_spark

pytestmark = pytest.mark.heavy

merged_and_live = pytest.mark.parametrize(
    "suffix", ["", pytest.param("_live", marks=pytest.mark.jvm)], ids=["merged", "live"]
)

# Columns that every engine prints alike as JSON.
QUERIES = {
    "customers": "id, name, email, tier",
    "docs": "id, title, body, tags",
    "evolving": "id, hits, region",
    "order_lines": "order_id, line_no, sku, qty",
    "scratch": "id, v",
}


def deliver_captures(lake, suffix):
    """Merges the first records alone, so that later ones delete by position or stay unmerged."""
    for table in QUERIES:
        changes.define(lake, table, changes.COLUMNS[table])
        feed, messages = Feed(lake, table), changes.captured("json-schemaless", table)
        feed.send(*messages[:4])
        lake.run("compact", f"shop.{table}")
        feed.send(*messages[4:])
        if not suffix:
            lake.run("compact", f"shop.{table}")
    changes.define(lake, "many", "id INT, PRIMARY KEY (id)")
    feed = Feed(lake, "many")
    for batch in ([change("c", id, id=id) for id in range(50)], [change("d", 50, id=7)]):
        feed.send(*batch)
        lake.run("compact", "shop.many")
    assert lake.table("shop.many").current_snapshot().summary["total-delete-files"] == "1"

    cases = {f"SELECT id FROM shop.many{suffix} ORDER BY 1": [[n] for n in range(50) if n != 7]}
    for table, columns in QUERIES.items():
        rows = changes.expected("json-schemaless", table)
        query = f"SELECT {columns} FROM shop.{table}{suffix} ORDER BY 1, 2"
        cases[query] = [[row[name] for name in columns.split(", ")] for row in rows]
    return cases


@merged_and_live
def test_spark_reads_the_tables_and_the_published_views(shared_lake, python_path, suffix):
    cases = deliver_captures(shared_lake, suffix)
    spark = start_spark(shared_lake, python_path, ["USE frazil", *cases])
    assert results(shared_lake, spark)[1:] == list(cases.values())


@merged_and_live
def test_trino_reads_the_tables_and_the_printed_views(shared_lake, own_processes, suffix):
    cases = deliver_captures(shared_lake, suffix)
    address = trino.start(own_processes, trino.folder_catalog(shared_lake.folder / "trino"))
    for table in [*QUERIES, "many"]:
        for name in (f"shop.{table}", f"shop.{table}_changelog"):
            trino.register(address, name, shared_lake.table(name).metadata_location)
        views = shared_lake.sql(f"SHOW CREATE VIEW shop.{table}_live")
        trino.query(address, next(v["statement"] for v in views if v["dialect"] == "trino"))
    assert [trino.query(address, query) for query in cases] == list(cases.values())


def test_compaction_beside_sparks_rewrites_leaves_exact_rows(shared_lake, python_path):
    lake, chance, model, lsn = shared_lake, random.Random(1), {}, 0
    changes.define(lake, "orders", "id INT, total INT, PRIMARY KEY (id)")
    feed = Feed(lake, "orders")

    def merge_changes(ids):
        nonlocal lsn
        batch = []
        for id in ids:
            lsn += 1
            model[id] = None if chance.random() < 0.2 else lsn
            batch.append(change("u" if model[id] else "d", lsn, id=id, total=lsn))
        feed.send(*batch)
        lake.run("compact", "shop.orders")

    merge_changes(range(2000))
    rewrite = """CALL frazil.system.rewrite_data_files(table => 'shop.orders',
        options => map('rewrite-all', 'true', 'partial-progress.enabled', 'true'))"""
    spark = start_spark(lake, python_path, [rewrite] * 25)
    try:
        while spark.poll() is None:
            # A merge of new keys alone lets Spark's rewrite through; one with deletes stops it.
            merge_changes(chance.sample(range(2000), 5) if chance.random() < 0.4 else [10**6 + lsn])
    finally:
        rewritten = [rows[0][0] for rows in results(lake, spark)]
    assert any(rewritten)

    expected = [{"id": id, "total": total} for id, total in sorted(model.items()) if total]
    assert comparable(lake.pyiceberg("shop.orders")) == expected
    assert comparable(lake.duckdb("shop.orders")) == expected
