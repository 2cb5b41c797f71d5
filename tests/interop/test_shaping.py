"""One pipeline, and tables that differ: by an override, by a field's value, or by UNNEST."""

import dataclasses
import hmac
import json
import re
import time
from collections import Counter, defaultdict
from datetime import date
from decimal import Decimal

import pytest

from support.captured import CapturedDatabase
from support.kafka import Topic
from support.lake import finish
from support.leaks import files_with
from support.source_server import source_server

MASK_KEY = "masking-key-of-this-test"


@pytest.fixture
def lake(lake):
    return dataclasses.replace(lake, variables={"MASK_KEY": MASK_KEY})


def masked(text):
    return hmac.new(MASK_KEY.encode(), text.encode(), "sha256").hexdigest()


def rows(lake, table, *columns):
    """As PyIceberg reads them. With no columns named, all but Frazil's own."""
    read = lake.pyiceberg(table, *columns)
    return bag({k: v for k, v in row.items() if columns or k[0] != "_"} for row in read)


def bag(dicts):
    return Counter(frozenset(row.items()) for row in dicts)


def tables(lake, namespace):
    return {name for _, name in lake.catalog().list_tables(namespace)}


def status(lake):
    (pipeline,) = json.loads(lake.run("status", "--json"))["pipelines"]
    return pipeline


def catch_up(lake):
    lake.run("ingest", "p")
    lake.run("compact")


def test_each_topic_of_a_pattern_takes_its_own_override(lake, broker):
    names = ("users", "prices", "stock", "visits", "plain")
    database = CapturedDatabase(broker, *names, "cards")
    lake.apply(f"""
        CREATE TABLE db WITH ({database.options}, exclude_tables = 'cards');
        CREATE STREAMING PIPELINE p WITH ('hmac.secret' = '${{env:MASK_KEY}}') AS
        INSERT INTO shop."{{table}}" SELECT * FROM db;
        CREATE OVERRIDE p.users AS SELECT id, hmac(email) AS email FROM db WHERE age >= 18;
        CREATE OVERRIDE p.prices (id BIGINT, amount DECIMAL(8, 2));
        CREATE OVERRIDE p.stock (PRIMARY KEY (id, site));
        CREATE OVERRIDE p.visits PARTITIONED BY (month(seen)) WITH (deletes = 'soft')
        AS SELECT id, CAST(seen AS DATE) AS seen FROM db;""")
    users = [{"id": id, "email": f"mailbox_{id}", "age": 16 + id} for id in range(1, 5)]
    stock = [{"id": 1, "site": site, "count": 5} for site in ("north", "south", "west")]
    visits = [{"id": id, "seen": f"2026-0{id}-15"} for id in (1, 2)]
    database.change("users", "r", *users)
    database.change("prices", "r", {"id": 1, "amount": 3})
    database.change("stock", "r", *stock)
    database.change("visits", "r", *visits)
    database.change("plain", "r", {"id": 1, "email": "shown_to_all", "age": 3})
    database.change("cards", "r", {"id": 1, "token": "cardtoken_1"})
    catch_up(lake)
    database.change("users", "u", users[0] | {"age": 18}, users[1] | {"age": 2})
    database.change("users", "d", users[2])
    database.change("stock", "u", stock[0] | {"count": 4})
    database.change("stock", "d", stock[2])
    database.change("visits", "d", visits[0])
    database.change("cards", "c", {"id": 2, "token": "cardtoken_2"})
    catch_up(lake)

    assert tables(lake, "shop") == {name + part for name in names for part in ("", "_changelog")}
    adults = [{"id": id, "email": masked(f"mailbox_{id}")} for id in (1, 4)]
    assert rows(lake, "shop.users") == bag(adults)
    assert rows(lake, "shop.prices") == bag([{"id": 1, "amount": Decimal(3)}])
    prices = lake.table("shop.prices").schema()
    assert [str(prices.find_type(it)) for it in ("id", "amount")] == ["long", "decimal(8, 2)"]
    assert rows(lake, "shop.stock") == bag([stock[0] | {"count": 4}, stock[1]])
    seen = {it["seen"]: it["_deleted_at"] is None for it in lake.pyiceberg("shop.visits")}
    assert seen == {date(2026, 1, 15): False, date(2026, 2, 15): True}
    specs = {it: [str(f.transform) for f in lake.table(f"shop.{it}").spec().fields] for it in names}
    assert specs == {name: [] for name in names} | {"visits": ["month"]}
    assert rows(lake, "shop.plain") == bag([{"id": 1, "email": "shown_to_all", "age": 3}])
    found = files_with(lake, "mailbox_", "cardtoken_", "shown_to_all")
    assert [text for text, files in found.items() if files] == ["shown_to_all"]
    assert status(lake)["lag_records"] == 0


def test_four_stuck_topics_are_each_named_with_their_own_lag(lake, broker):
    lags = {"apples": 11, "beans": 23, "cherries": 37, "dates": 41}
    database = CapturedDatabase(broker, *lags, "sound")
    script = f"""
        CREATE TABLE db WITH ({database.options});
        CREATE STREAMING PIPELINE p WITH (bad_data = '%s') AS
        INSERT INTO shop."{{table}}" SELECT * FROM db;"""
    lake.apply(script % "fail")
    # One topic is stuck before it has a table.
    for table in ("apples", "beans", "cherries", "sound"):
        database.change(table, "r", {"id": 0})
    lake.run("ingest", "p")
    for table, lag in lags.items():
        database.garble(table)
        database.change(table, "c", *({"id": id} for id in range(1, lag)))
    database.change("sound", "c", {"id": 1})

    log = lake.fail("ingest", "p")
    assert [table for table in lags if table not in log] == []
    assert rows(lake, "shop.sound_changelog", "id") == bag([{"id": 0}, {"id": 1}])
    pipeline = status(lake)
    assert (pipeline["health"], pipeline["lag_records"]) == ("failing", sum(lags.values()))
    each = {it["source"]: (it["lag_records"], bool(it["last_error"])) for it in pipeline["tables"]}
    assert each == {database.topic(it): (lag, lag > 0) for it, lag in (lags | {"sound": 0}).items()}
    doctor = lake.attempt("doctor")
    assert doctor.returncode == 1
    for output in (lake.run("status"), lake.fail("status", "--check"), doctor.stdout):
        for table, lag in lags.items():
            assert re.search(rf"\.{table}\b.*\s{lag}\s", output), output
    sound = lake.attempt("status", "--check", "shop.sound")

    lake.apply(script % "dead_letter")
    lake.run("ingest", "p")
    each = [(it["lag_records"], it["last_error"]) for it in status(lake)["tables"]]
    assert each == [(0, None)] * 5
    assert sound.returncode == 0, sound.stderr


def route(lake, topic, max_tables):
    lake.apply(f"""
        CREATE TABLE clicks (id BIGINT, type TEXT)
        WITH (connector = 'kafka', bootstrap_servers = '{topic.broker}', topic = '{topic.name}',
              format = 'json');
        CREATE STREAMING PIPELINE p WITH (max_tables = {max_tables}, checkpoint_interval = '100ms')
        AS INSERT INTO web."{{type}}" SELECT * FROM clicks;""")


def routed(lake):
    """The ids in each table, repeats included."""
    return {
        name: sorted(row["id"] for row in lake.pyiceberg(f"web.{name}", "id"))
        for name in tables(lake, "web")
    }


def test_odd_values_get_a_safe_name_or_stay_unrouted(lake, topic):
    homes = {
        "Page View": "page_view",
        "page_view": "page_view",
        "PAGE.VIEW": "page_view",
        "page/view": "page_view",
        "../up": "___up",
        "404": "404",
        "größe": "gr__e",
        "": "unrouted",
        None: "unrouted",
        "Unrouted": "unrouted",
        "x" * 101: "unrouted",
        "ours": "unrouted",
    }
    lake.apply("CREATE TABLE web.ours AS SELECT -1 AS id")
    route(lake, topic, 50)
    topic.produce([*({"id": id, "type": it} for id, it in enumerate(homes)), b"{broken"])
    topic.produce([{"id": len(homes)}, {"id": "no number", "type": "404"}])
    lake.run("ingest", "p")

    expected = defaultdict(list, ours=[-1])
    for id, table in enumerate([*homes.values(), "unrouted"]):
        expected[table].append(id)
    assert routed(lake) == expected
    assert lake.sql('SELECT type FROM web."___up"') == [{"type": "../up"}]
    letters = {letter["offset"] for letter in lake.jsonl("dlq", "list", "p")}
    assert letters == {len(homes), len(homes) + 2}
    assert (status(lake)["lag_records"], status(lake)["dead_letters"]) == (0, 2)


def test_routing_lands_each_record_once_through_kills_races_and_the_limit(lake, broker):
    topic, sent = Topic(broker, partitions=2), []
    route(lake, topic, 5)

    def send(*kinds):
        for partition in range(2):
            records = [{"id": len(sent) + id, "type": it} for id, it in enumerate(kinds * 20)]
            topic.produce(records, partition)
            sent.extend(records)

    def commits():
        return len(list(lake.folder.glob("*/web/**/snap-*.avro")))

    # The nth round is killed as it commits its nth table, so that tables are left out of step.
    for number, late in enumerate([(), (), ("late",), (), ("x", "y", "z"), ("z", "y")]):
        send("a", "b", "c", None, *late)
        wanted = commits() + number % 4 + 1
        racers = [lake.start("ingest", "p") for _ in range(2)]
        while commits() < wanted and any(racer.poll() is None for racer in racers):
            time.sleep(0.002)
        for racer in racers:
            racer.kill()
        ends = [finish(racer) for racer in racers]
        assert [end.stderr for end in ends if end.returncode > 0] == []
        assert any(end.returncode < 0 for end in ends)
    send("x", "y", "z", "late", "a")
    ends = [finish(racer) for racer in [lake.start("ingest", "p") for _ in range(2)]]
    assert [end.stderr for end in ends if end.returncode] == []

    def check(count):
        got = routed(lake)
        assert len(got) == count + 1
        assert got.keys() >= {"a", "b", "c", "late"}
        expected = defaultdict(list)
        for record in sent:
            expected[record["type"] if record["type"] in got else "unrouted"].append(record["id"])
        assert got == expected

    check(5)
    assert "max_tables" in lake.run("status")

    # A higher limit gives the other values a table from now on, and moves nothing.
    before, first = routed(lake), len(sent)
    route(lake, topic, 7)
    send("x", "y", "z")
    lake.run("ingest", "p")
    for record in sent[first:]:
        before.setdefault(record["type"], []).append(record["id"])
    assert routed(lake) == before


def test_unnest_makes_rows_of_items_and_a_bad_item_spoils_only_its_order(lake, topic):
    script = f"""
        CREATE TABLE orders (id BIGINT, items ARRAY<ROW<sku TEXT, quantity TEXT>>)
        WITH (connector = 'kafka', bootstrap_servers = '{topic.broker}', topic = '{topic.name}',
              format = 'json');
        CREATE STREAMING PIPELINE p AS INSERT INTO shop.items
        SELECT o.id, i.place, i.sku, %s(i.quantity AS INT) AS quantity
        FROM orders AS o CROSS JOIN UNNEST(o.items) WITH ORDINALITY AS i (sku, quantity, place);
        CREATE STREAMING PIPELINE everything AS INSERT INTO shop.everything
        SELECT id, i.sku FROM orders LEFT JOIN UNNEST(items) AS i ON TRUE;"""
    lake.apply(script % "CAST")
    tea, pot = {"sku": "tea", "quantity": "2"}, {"sku": "pot", "quantity": "1"}
    lists = [[tea, pot, tea], [], None, [tea, pot | {"quantity": "many"}], 7, [None, pot]]
    topic.produce([*({"id": id, "items": it} for id, it in enumerate(lists)), b"{broken"])
    lake.run("ingest", "p")
    # A batch that gives no row must still move the position.
    topic.produce([{"id": 7}])
    lake.run("ingest", "p")
    lake.run("ingest", "everything")

    def items(*tuples):
        return bag(dict(zip(("id", "place", "sku", "quantity"), it, strict=True)) for it in tuples)

    good = items((0, 1, "tea", 2), (0, 2, "pot", 1), (0, 3, "tea", 2))
    good += items((5, 1, None, None), (5, 2, "pot", 1))
    assert rows(lake, "shop.items") == good
    assert sorted(it["offset"] for it in lake.jsonl("dlq", "list", "p")) == [3, 4, 6]
    skus = {0: ["tea", "pot", "tea"], 1: [None], 2: [None], 3: ["tea", "pot"]}
    skus |= {5: [None, "pot"], 7: [None]}
    everything = bag({"id": id, "sku": sku} for id in skus for sku in skus[id])
    assert rows(lake, "shop.everything") == everything
    assert lake.jsonl("ingest", "p")[0]["records"] == 0

    lake.apply(script % "TRY_CAST")
    for _ in range(2):
        lake.attempt("dlq", "replay", "p")
        assert rows(lake, "shop.items") == good + items((3, 1, "tea", 2), (3, 2, "pot", None))


@pytest.fixture(scope="module")
def server():
    with source_server("system") as started:
        yield started


@pytest.fixture
def database(server):
    return server.new_database("""
        CREATE TABLE users (id int PRIMARY KEY, name text, age int);
        INSERT INTO users SELECT i, 'name ' || i, i FROM generate_series(1, 40) i""")


def mirror(lake, database, query):
    """`query` is the override of `users`, if there is one."""
    override = query and "CREATE OVERRIDE p.users AS " + query.format("db")
    script = f"""
        CREATE TABLE db WITH (connector = 'postgres-cdc', url = '{database.url}',
                              tables = 'public.*');
        CREATE STREAMING PIPELINE p AS INSERT INTO shop."{{table}}" SELECT * FROM db;
        {override}"""
    lake.run("apply", lake.file(script, ".sql"), "--prune")


def test_a_changed_override_leaves_a_postgres_table_equal_to_its_source(lake, database):
    database.rows("CREATE TABLE others AS TABLE users; ALTER TABLE others ADD PRIMARY KEY (id)")
    # Each is SQL for PostgreSQL too. Rows leave and come back, and so do columns.
    queries = [
        "SELECT id, name, age FROM {} WHERE age > 10",
        "SELECT id, upper(name) AS name, age, age % 7 = 0 AS lucky FROM {} WHERE age < 30",
        "SELECT id, name FROM {}",
        "",
    ]
    for number, query in enumerate(queries):
        database.rows(f"""UPDATE users SET age = age + 9 WHERE id % 5 = {number};
                          DELETE FROM users WHERE id = {number + 12}""")
        mirror(lake, database, query)
        database.rows(f"""INSERT INTO users VALUES ({number + 100}, 'new', 20);
                          DELETE FROM users WHERE id = {number + 22}""")
        catch_up(lake)
        # A column that the query no longer gives may stay, but with no value.
        filled = [
            {name: value for name, value in row.items() if value is not None and name[0] != "_"}
            for row in lake.pyiceberg("shop.users")
        ]
        assert bag(filled) == bag(database.rows((query or "TABLE {}").format("users"))), query
    lake.run("verify", "p")
    assert rows(lake, "shop.others") == bag(database.rows("TABLE others"))
    assert len(lake.pyiceberg("shop.others_changelog", where="_op = 'r'")) == 40


def test_a_postgres_table_is_dropped_and_copied_again_for_a_new_type(lake, database):
    mirror(lake, database, "SELECT id, name, CAST(age AS TEXT) AS age FROM {}")
    catch_up(lake)
    mirror(lake, database, "")
    assert "DROP TABLE" in lake.fail("ingest", "p")
    lake.run("sql", "DROP TABLE shop.users")
    catch_up(lake)
    assert rows(lake, "shop.users") == bag(database.rows("TABLE users"))
