"""A PostgreSQL database in the lake, as its users see it."""

import dataclasses
import json
import signal
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from stack.processes import wait_until
from support.bank import LARGE
from support.lake import finish
from support.server import serving
from support.source_server import source_server

ORDERS = """
CREATE TABLE orders (id int PRIMARY KEY, status text, total numeric(8,2), note text);
INSERT INTO orders SELECT i, 'new', i * 1.5 FROM generate_series(1, 20) i;
"""
MADE = """SELECT (SELECT count(*) FROM pg_replication_slots WHERE database = current_database())
                 + (SELECT count(*) FROM pg_publication)"""


@pytest.fixture(scope="module", params=["system", pytest.param("newest", marks=pytest.mark.heavy)])
def server(request):
    with source_server(request.param) as started:
        yield started


@pytest.fixture
def shop(server):
    return server.new_database(ORDERS)


def replicate(lake, database, *options):
    return lake.run("replicate", database.url, "--into", "shop", *options)


def stored(lake, table):
    rows = lake.pyiceberg(f"shop.{table}")
    return sorted(({k: v for k, v in row.items() if k != "_version"} for row in rows), key=by_key)


def by_key(row):
    return next(iter(row.values()))


def assert_equal(lake, database, table="orders"):
    assert stored(lake, table) == sorted(database.rows(f"TABLE {table}"), key=by_key)


def test_one_command_copies_a_database_and_then_catches_up(lake, shop):
    shop.rows(f"UPDATE orders SET note = {LARGE} WHERE id < 5; CREATE TABLE log (line text)")
    first = finish(lake.start("replicate", shop.url, "--into", "shop"))
    assert 'INSERT INTO shop."{table}" SELECT * FROM shop_db' in first.stdout, first.stderr
    assert "table public.log is left out: it has no primary key" in first.stderr
    assert_equal(lake, shop)

    shop.rows("""UPDATE orders SET status = 'paid'; UPDATE orders SET id = 100 WHERE id = 1;
                 DELETE FROM orders WHERE id = 7; INSERT INTO log VALUES ('a'); DELETE FROM log;
                 CREATE TABLE "Later ones" (id int PRIMARY KEY, _op text, "a.b" int);
                 INSERT INTO "Later ones" VALUES (1, 'mine', 2)""")
    replicate(lake, shop)
    assert_equal(lake, shop)
    assert stored(lake, "later_ones") == [{"id": 1, "_op_2": "mine", "a_b": 2}]
    assert lake.jsonl("ingest", "shop_in")[0]["commits"] == 0

    shop.rows("TRUNCATE orders; INSERT INTO orders VALUES (3)")
    replicate(lake, shop)
    assert_equal(lake, shop)


def test_a_key_that_moves_several_times_in_one_transaction_keeps_its_large_value(lake, shop):
    shop.rows(f"UPDATE orders SET note = id || {LARGE}")
    replicate(lake, shop)
    moves = [(1, 50), (2, 1), (1, 51), (50, 1), (3, 2), (1, 50)]
    shop.rows(";".join(f"UPDATE orders SET id = {to} WHERE id = {old}" for old, to in moves))
    replicate(lake, shop)
    assert_equal(lake, shop)


def test_types_are_exact_for_another_engine(lake, server):
    database = server.new_database("""
        CREATE TABLE t (id uuid PRIMARY KEY, n numeric, d date, at timestamptz, b bytea,
                        prices numeric(4,1)[], ids uuid[], doc jsonb, span interval, m money)""")
    row = """INSERT INTO t SELECT u, 1e40, 'infinity', '2020-01-02 03:04:05.678901+02', '\\x00ff',
             '{{1.5,NULL}}', ARRAY[u], '{{"a":1}}', '1 month', 1.5
             FROM CAST(lpad('{}', 32, '0') AS uuid) u"""
    for number in (1, 2):
        database.rows(row.format(number))
        replicate(lake, database)
    for number, got in enumerate(stored(lake, "t"), start=1):
        assert [
            str(UUID(str(it)) if not isinstance(it, bytes) else UUID(bytes=it))
            for it in (got.pop("id"), *got.pop("ids"))
        ] == [str(UUID(int=number))] * 2
        assert got == {
            "n": "1" + "0" * 40,
            "d": date(9999, 12, 31),
            "at": datetime(2020, 1, 2, 1, 4, 5, 678901, UTC),
            "b": b"\x00\xff",
            "prices": [Decimal("1.5"), None],
            "doc": '{"a": 1}',
            "span": "P1M",
            "m": Decimal("1.50"),
        }
    database.rows("UPDATE t SET prices = '{{1,2},{3,4}}' WHERE id::text LIKE '%1'")
    replicate(lake, database)
    assert [row["prices"] for row in stored(lake, "t")] == ["{{1.0,2.0},{3.0,4.0}}", "{1.5,NULL}"]
    lake.run("verify", "shop_in")


@pytest.mark.parametrize("merges", [True, False])
def test_changes_of_columns_flow_through(lake, shop, merges):
    shop.rows(f"UPDATE orders SET note = {LARGE}")
    replicate(lake, shop)
    for ddl in [
        "ADD placed date DEFAULT '2020-01-02'",
        "RENAME note TO remark",
        "ADD note text DEFAULT 'none'",
        "ALTER id TYPE bigint",
        "ALTER total TYPE numeric(12,3) USING total * 2",
        "ALTER status TYPE int USING length(status)",
        "DROP placed",
        "ADD placed int",
        "RENAME id TO number",
    ]:
        shop.rows("UPDATE orders SET total = total + 1 WHERE total < 10")
        shop.rows(f"ALTER TABLE orders {ddl}; UPDATE orders SET total = total + 1 WHERE total > 20")
        if merges:
            replicate(lake, shop)
            assert_equal(lake, shop)
        else:
            lake.run("ingest", "shop_in")
    replicate(lake, shop)
    assert_equal(lake, shop)


def test_flinks_options_declare_one_table_with_its_own_query(lake, server, shop):
    name = shop.url.rpartition("/")[2]
    script = f"""
        CREATE TABLE src (id BIGINT, status STRING, total DECIMAL(10,2),
                          PRIMARY KEY (id) NOT ENFORCED)
        WITH ('connector' = 'postgres-cdc', 'hostname' = '127.0.0.1', 'port' = '{server.port}',
              'username' = 'frazil', 'database-name' = '{name}', 'schema-name' = 'public',
              'table-name' = 'ord.*', 'slot.name' = '{name}', 'decoding.plugin.name' = 'pgoutput');
        CREATE STREAMING PIPELINE big AS INSERT INTO shop.big
        SELECT id, upper(status) AS status FROM src WHERE total > {{}};"""
    lake.apply(script.format(27))
    assert "NEW" in lake.run("ingest", "big", "--preview")
    assert shop.value(MADE) == 0
    lake.run("ingest", "big")
    shop.rows("UPDATE orders SET total = 50 - total WHERE id IN (1, 20)")
    lake.run("ingest", "big")
    live = "SELECT id, status FROM shop.big_live ORDER BY id"
    assert lake.sql(live) == [{"id": 1, "status": "NEW"}, {"id": 19, "status": "NEW"}]
    lake.apply(script.format(26))
    lake.run("verify", "big")
    assert [row["id"] for row in lake.sql(live)] == [1, 18, 19]


def test_an_excluded_column_never_reaches_the_lake(lake, shop):
    assert "orders.nte" in lake.fail(
        "replicate", shop.url, "--into", "shop", "--exclude-columns", "orders.nte"
    )
    replicate(lake, shop, "--exclude-columns", "orders.note")
    shop.rows("UPDATE orders SET note = 'private'")
    replicate(lake, shop)
    assert "note" not in lake.table("shop.orders_changelog").schema().column_names


def test_a_row_that_the_query_refuses_is_a_dead_letter_until_its_replay(lake, shop):
    lake.apply(f"""
        CREATE TABLE src WITH (connector = 'postgres-cdc', url = '{shop.url}', tables = 'orders');
        CREATE STREAMING PIPELINE p AS INSERT INTO shop.t SELECT id, 30 / total AS n FROM src""")
    shop.rows("UPDATE orders SET total = 0 WHERE id = 1")
    assert lake.jsonl("ingest", "p")[0]["dead_letters"] == 1
    shop.rows("UPDATE orders SET total = 3 WHERE id = 1")
    lake.run("dlq", "replay", "p")
    assert lake.jsonl("dlq", "list", "p") == []
    assert lake.sql("SELECT count(*) AS n FROM shop.t_live") == [{"n": 20}]


def test_verify_names_the_rows_that_another_engine_changed_and_repairs_them(lake, shop):
    replicate(lake, shop)
    assert "20 rows, none differs" in lake.run("verify", "shop_in")
    table = lake.table("shop.orders")
    rows = table.scan().to_arrow()
    changed = [row for row in rows.to_pylist() if row["id"] != 4]
    changed[0]["status"] = "forged"
    changed.append({**changed[1], "id": 77})
    table.overwrite(type(rows).from_pylist(changed, rows.schema))

    result = lake.attempt("verify", "shop_in", "--format", "jsonl")
    assert result.returncode == 1, result.stderr
    keys = sorted(int(key[0]) for key in json.loads(result.stdout)["differing"])
    assert keys == sorted([changed[0]["id"], 4, 77])
    lake.run("verify", "shop_in", "--repair")
    assert_equal(lake, shop)


def test_a_table_that_was_rolled_back_or_dropped_copies_itself_again(lake, shop):
    replicate(lake, shop)
    earlier = lake.table("shop.orders_changelog").current_snapshot().snapshot_id
    shop.rows("DELETE FROM orders WHERE id = 1")
    lake.run("ingest", "shop_in")
    lake.table("shop.orders_changelog").manage_snapshots().rollback_to_snapshot(earlier).commit()
    replicate(lake, shop)
    assert_equal(lake, shop)
    shop.rows("ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (id, status)")
    assert "DROP TABLE shop.orders" in lake.fail("ingest", "shop_in")
    lake.run("sql", "DROP TABLE shop.orders")
    replicate(lake, shop)
    assert_equal(lake, shop)


def test_a_lost_slot_stops_the_pipeline_until_its_remedy(lake, shop):
    replicate(lake, shop)
    shop.rows("""SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
                 WHERE database = current_database(); DELETE FROM orders WHERE id < 9""")
    assert "no longer exists" in lake.fail("status", "--check") + lake.run("status")
    lake.run("sql", lake.fail("ingest", "shop_in").split("`")[1])
    replicate(lake, shop)
    assert_equal(lake, shop)


def test_status_shows_the_slot_and_only_a_drop_removes_it(lake, shop):
    replicate(lake, shop)
    shop.rows("CREATE SCHEMA other; CREATE TABLE other.t AS SELECT generate_series(1, 100000)")
    assert "its slot holds back" in lake.run("status")
    assert "1 table" in lake.run("doctor")
    lake.run("apply", "--dry-run", lake.file("DROP PIPELINE shop_in", ".sql"))
    lake.run(
        "sql",
        """DROP PIPELINE shop_in; CREATE STREAMING PIPELINE renamed AS
                       INSERT INTO shop."{table}" SELECT * FROM shop_db""",
    )
    assert shop.value(MADE) == 2
    assert lake.jsonl("ingest", "renamed")[0]["records"] == 0
    lake.run("sql", "DROP PIPELINE renamed")
    assert shop.value(MADE) == 0
    assert_equal(lake, shop)


def test_a_user_with_a_password_is_told_what_it_lacks(lake, shop):
    user = shop.url.rpartition("/")[2]
    shop.rows(f"CREATE ROLE {user} LOGIN PASSWORD 'hunter2'; ALTER TABLE orders OWNER TO {user}")
    command = ["replicate", shop.url.replace("frazil@", f"{user}@"), "--into", "shop"]
    assert "PGPASSWORD" in lake.fail(*command)
    assert "hunter2" not in lake.fail(*[word.replace("@", ":hunter2@") for word in command])
    lake = dataclasses.replace(lake, variables={"PGPASSWORD": "hunter2"})
    for remedy in lake.fail(*command).split("`")[1:4:2]:
        shop.rows(remedy)
    lake.run(*command)
    assert_equal(lake, shop)


def test_serve_and_follow_take_changes_as_they_come(lake, shop):
    def has(status):
        found = lake.attempt("sql", "SELECT status FROM shop.orders_live WHERE id = 1")
        return status in found.stdout

    following = lake.start("replicate", shop.url, "--into", "shop", "--follow")
    try:
        for status in ("paid", "sent"):
            shop.rows(f"UPDATE orders SET status = '{status}'")
            wait_until(status, lambda status=status: has(status))
    finally:
        following.send_signal(signal.SIGTERM)
    assert finish(following).returncode == 0
    shop.rows("UPDATE orders SET status = 'lost'")
    with serving(lake) as served:
        wait_until("the server's run", lambda: has("lost"))
        refused = served.attempt(
            f"CREATE TABLE x WITH (connector = 'postgres-cdc', url = '{shop.url}', tables = '*')"
        )
        assert refused.status_code == 403
