"""Histories, and the ways of storing rows that other engines need."""

import dataclasses
import random
import shutil

import pytest

from support.amending import values
from support.changes import Feed, change, define
from support.source_server import source_server
from support.spark import results, start_spark

HISTORY_BY_TRIGGER = """
CREATE TABLE orders (id int PRIMARY KEY, status text, note text);
ALTER TABLE orders ALTER note SET STORAGE EXTERNAL;
CREATE TABLE audit (id int, status text, note text, began xid8, ended xid8);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
  UPDATE audit SET ended = pg_current_xact_id() WHERE id = OLD.id AND ended IS NULL;
  IF TG_OP <> 'DELETE' THEN
    INSERT INTO audit VALUES (NEW.id, NEW.status, NEW.note, pg_current_xact_id());
  END IF;
  RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON orders
FOR EACH ROW EXECUTE FUNCTION audit()
"""
# A version that began and ended in one transaction was never valid.
VERSIONS = """SELECT id, status, note, pg_xact_commit_timestamp(began::xid) AS _valid_from,
                     pg_xact_commit_timestamp(ended::xid) AS _valid_to
              FROM audit WHERE began IS DISTINCT FROM ended"""
SPAN = ("id", "status", "note", "_valid_from", "_valid_to")


def random_statement(chance, number):
    key, other = chance.randrange(12), chance.randrange(12)
    return chance.choice(
        [
            f"INSERT INTO orders VALUES ({key}, 's{number}', repeat('{number}', 3000))"
            " ON CONFLICT (id) DO UPDATE SET note = excluded.note",
            f"UPDATE orders SET status = 's{number}' WHERE id % 4 = {key % 4}",
            f"UPDATE orders SET status = NULL WHERE id = {key}",
            f"UPDATE orders SET id = {other} WHERE id = {key}"
            f" AND NOT EXISTS (SELECT FROM orders WHERE id = {other})",
            f"DELETE FROM orders WHERE id = {key}",
        ]
    )


@pytest.fixture(scope="module")
def server():
    with source_server("system", ["track_commit_timestamp=on"]) as started:
        yield started


def mirror(lake, database, options):
    lake.apply(f"""
        CREATE TABLE db
        WITH (connector = 'postgres-cdc', url = '{database.url}', tables = 'orders');
        CREATE TABLE mirror WITH (connector = 'iceberg', namespace = 'shop', {options});
        CREATE STREAMING PIPELINE p AS INSERT INTO mirror SELECT * FROM db""")
    lake.run("ingest", "p")


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.heavy) for n in (2, 3))])
def test_a_history_equals_one_that_postgresql_keeps_by_triggers(lake, server, seed):
    shop, chance = server.new_database(HISTORY_BY_TRIGGER), random.Random(seed)
    mirror(lake, shop, "history = 'true', deletes = 'soft'")
    for round_ in range(5):
        for number in range(40 * round_, 40 * round_ + 40):
            shop.rows(
                ";".join(random_statement(chance, number) for _ in range(chance.randint(1, 3)))
            )
        lake.run("ingest", "p")
        lake.run("compact", *["--force"] * (round_ == 3))
        assert values(lake.pyiceberg("shop.orders_history"), *SPAN) == values(
            shop.rows(VERSIONS), *SPAN
        )
    rows = lake.pyiceberg("shop.orders")
    live = [row for row in rows if row["_deleted_at"] is None]
    assert values(live, *SPAN[:3]) == values(shop.rows("TABLE orders"), *SPAN[:3])
    assert len(live) < len(rows)
    lake.run("verify", "p")


def test_a_mirror_is_rebuilt_from_its_database_and_erased_only_after_it(lake, server):
    shop = server.new_database("""CREATE TABLE orders (id int PRIMARY KEY, status text);
                                  INSERT INTO orders VALUES (1, 'a'), (2, 'b'), (3, 'c')""")
    mirror(lake, shop, "history = 'true'")
    lake.run("sql", "DELETE FROM shop.orders WHERE id = 3")
    assert values(lake.pyiceberg("shop.orders"), "id") == [(1,), (2,)]
    lake.run("sql", "ALTER PIPELINE p REBUILD TABLE orders")
    assert values(lake.pyiceberg("shop.orders"), "id") == [(1,), (2,), (3,)]

    assert "still has 1 of these" in lake.fail("erase", "shop.orders", "--where", "id = 2")
    shop.rows("DELETE FROM orders WHERE id = 2")
    lake.run("ingest", "p")
    lake.run("erase", "shop.orders", "--where", "id = 2", "--now")
    for table in ("orders", "orders_history", "orders_changelog"):
        assert {row["id"] for row in lake.pyiceberg(f"shop.{table}")} - {None} == {1, 3}
    lake.run("verify", "p")


WAYS = {
    "copied": "'write.merge.mode' = 'copy-on-write'",
    "vectors": "'format-version' = '3'",
}


def fill(lake, table):
    """A table that takes its option once it has delete files. Gives its rows."""
    truth, feed = {}, Feed(lake, table)
    for step in range(4):
        if step in (0, 2):
            layout = "PARTITIONED BY (bucket(2, id))" if step else ""
            define(lake, table, "id BIGINT, v BIGINT", sink=WAYS[table] * bool(step), layout=layout)
        keys = range(200) if step == 0 else range(step, 200, 31)
        feed.send(*(change("u", step + 1, id=key, v=step) for key in keys), change("d", 9, id=step))
        truth |= dict.fromkeys(keys, step)
        del truth[step]
        lake.run("compact", table)
    return sorted(truth.items(), key=repr)


@pytest.mark.parametrize("table", WAYS)
def test_pyiceberg_and_duckdb_read_copied_and_version_3_tables(lake, table):
    truth, name = fill(lake, table), f"shop.{table}"
    assert values(lake.pyiceberg(name), "id", "v") == values(lake.duckdb(name), "id", "v") == truth
    stored = lake.table(name)
    tasks = list(stored.scan().plan_files())
    formats = {file.file_format.name for task in tasks for file in task.delete_files}
    assert (stored.format_version, formats) == (
        (3, {"PUFFIN"}) if table == "vectors" else (2, set())
    )
    assert {task.file.spec_id for task in tasks} == {stored.spec().spec_id} == {1}


@pytest.mark.parametrize("table", WAYS)
def test_a_view_takes_the_same_options_and_a_moved_lake_keeps_them(lake, table):
    fill(lake, table)
    lake.apply(f"""CREATE MATERIALIZED VIEW shop.big WITH ({WAYS[table]}) AS
                   SELECT value AS id, sum(v) AS v FROM generate_series(0, 29999)
                   LEFT JOIN shop.{table} ON id = value GROUP BY value""")
    lake.run("refresh")
    lake.run("sql", f"DELETE FROM shop.{table} WHERE id = 199")
    lake.run("refresh")
    moved = dataclasses.replace(lake, location=f"{lake.location}-moved")
    shutil.move(lake.location, moved.location)
    moved.run("relocate")
    kept = values(moved.pyiceberg(f"shop.{table}"), "id", "v")
    assert (len(kept), values(moved.duckdb(f"shop.{table}"), "id", "v")) == (195, kept)
    assert values(moved.pyiceberg("shop.big", where="v IS NOT NULL"), "id", "v") == kept
    stored = moved.table("shop.big")
    assert stored.format_version == (3 if table == "vectors" else 2)
    assert table == "vectors" or not any(task.delete_files for task in stored.scan().plan_files())


@pytest.mark.jvm
def test_spark_reads_them_and_rows_keep_their_ids_when_they_move(shared_lake, python_path):
    lake, truths = shared_lake, [fill(shared_lake, table) for table in WAYS]
    before = lake.table("shop.vectors").current_snapshot().snapshot_id
    lake.run("compact", "vectors", "--force")
    ids = "SELECT id, _row_id FROM frazil.shop.vectors"
    queries = [
        "SELECT id, v FROM frazil.shop.copied",
        f"SELECT id, v FROM frazil.shop.vectors VERSION AS OF {before}",
        f"{ids} VERSION AS OF {before}",
        ids,
    ]
    *rows, old_ids, new_ids = results(lake, start_spark(lake, python_path, queries))
    assert [sorted(map(tuple, found), key=repr) for found in rows] == truths
    assert sorted(old_ids) == sorted(new_ids)
    assert len({row_id for _, row_id in new_ids} - {None}) == len(truths[1])
