"""Rewinds and rebuilds, against a broker."""

import itertools
import json
import time

import pytest

from stack.processes import wait_until
from support.amending import Copy, now, repeating, values
from support.changes import Message, change, define, event, produce
from support.kafka import Topic
from support.server import serving

COLUMNS = "id BIGINT, cents BIGINT"
RIGHT = "SELECT id, cents * 100 / 100 AS cents FROM {source}"
WRONG = "SELECT id, cents * 100 / (id % 7) AS cents FROM {source} WHERE id % 5 <> 0"
PLAIN = "connector = 'kafka', format = 'json'"
TOTAL = "CREATE MATERIALIZED VIEW shop.total AS SELECT sum(cents) AS cents FROM shop.t"


def events(lake, topic, select=RIGHT, columns=COLUMNS, **options):
    where = {"broker": topic.broker, "topic": topic.name}
    define(lake, "t", columns, select=select, **{"source": PLAIN, **where, **options})


def changes(lake, topic, select=RIGHT, columns=f"{COLUMNS}, PRIMARY KEY (id)", **options):
    define(lake, "t", columns, select=select, broker=topic.broker, topic=topic.name, **options)


def rows(first, end):
    return [{"id": number, "cents": number} for number in range(first, end)]


def stored(lake, table="shop.t"):
    return values(lake.pyiceberg(table), "id", "cents")


def count(server, condition):
    return server.sql(f"SELECT count(*) AS n FROM {condition}")[0]["n"]


@pytest.mark.parametrize(
    ("is_keyed", "remedy"), [(False, "rewind"), (True, "rewind"), (True, "rebuild")]
)
def test_a_bad_deploy_is_undone_while_records_keep_coming(lake, broker, is_keyed, remedy):
    topic, truth, numbers = Topic(broker, 3), {}, itertools.count(1)
    deploy, live = (changes, "shop.t_live") if is_keyed else (events, "shop.t")

    def send():
        number = next(numbers)
        key = number * 7 % 23 if is_keyed else number
        if not is_keyed:
            topic.produce([{"id": key, "cents": number}], number % 3)
        elif number % 6 == 0:
            produce(topic, [change("d", number, id=key)])
            truth.pop(key, None)
            return
        else:
            produce(topic, [change("u", number, id=key, cents=number)])
        truth[key] = number

    deploy(lake, topic)
    lake.apply(TOTAL)
    copy = Copy(lake, "shop.t", "id")
    with serving(lake) as server:
        with repeating(send, 0.03):
            wait_until("right rows", lambda: count(server, live) > 10)
            copy.rows()
            began = now()
            deploy(lake, topic, WRONG)
            wait_until("wrong rows", lambda: count(server, f"{live} WHERE cents > 2000") > 5)
            wait_until("dead letters", lambda: lake.jsonl("dlq", "list", "t"))
            lake.run("compact")
            lake.run("refresh")
            copy.rows()
            deploy(lake, topic)
            if remedy == "rewind":
                statement = f"ALTER PIPELINE t REWIND TO TIMESTAMP '{began}'"
                assert "took back" in server.attempt(statement).text
            else:
                assert "rebuilt from" in lake.run("rebuild", "t")
        lake.run("ingest", "t")
    lake.run("compact")
    lake.run("refresh")
    assert stored(lake) == values([{"id": k, "cents": v} for k, v in truth.items()], "id", "cents")
    assert lake.pyiceberg("shop.total") == [{"cents": sum(truth.values())}]
    assert values(copy.rows(), "id", "cents") == stored(lake)
    assert copy.restarts == (0 if is_keyed and remedy == "rewind" else 1)
    assert lake.jsonl("dlq", "list", "t") == []


def test_a_rewind_needs_no_old_snapshot_and_takes_replayed_rows_back(lake, topic):
    events(lake, topic, "SELECT id, 10 / (id % 7) * 0 + cents AS cents FROM {source}")
    topic.produce(rows(1, 10))
    lake.run("ingest", "t")
    began = now()
    topic.produce(rows(10, 20))
    lake.run("ingest", "t")
    events(lake, topic, sink="'snapshot.retention' = '1 ms'")
    assert lake.jsonl("dlq", "replay", "t")[0]["rows"] == 2
    lake.run("compact", "--force")
    assert len(lake.table("shop.t").snapshots()) == 1

    before = lake.table("shop.t").metadata_location
    assert "would take back 10 rows" in lake.run("rewind", "t", "--to", began, "--dry-run")
    assert lake.table("shop.t").metadata_location == before
    assert "read 10 records again" in lake.run("rewind", "t", "--to", began)
    assert stored(lake) == values(rows(1, 10), "id", "cents")
    lake.run("ingest", "t")
    assert stored(lake) == values(rows(1, 20), "id", "cents")


def test_records_that_are_gone_refuse_a_rewind_and_keep_their_rows_in_a_rebuild(lake, topic):
    began = now()
    events(lake, topic)
    topic.produce(rows(1, 11))
    lake.run("ingest", "t")
    topic.delete_before(4)
    before = lake.table("shop.t").metadata_location
    refusal = lake.fail("rewind", "t", "--to", began)
    assert "now starts at offset 4" in refusal
    assert "ALTER PIPELINE t REBUILD" in refusal
    assert lake.table("shop.t").metadata_location == before

    events(lake, topic, "SELECT id, -cents AS cents FROM {source} WHERE id <> 9")
    assert "kept 4 rows" in lake.run("sql", "ALTER PIPELINE t REBUILD")
    again = [{"id": n, "cents": -n} for n in (5, 6, 7, 8, 10)]
    assert stored(lake) == values(rows(1, 5) + again, "id", "cents")
    assert lake.jsonl("ingest", "t")[0]["records"] == 0
    assert lake.catalog().list_tables("shop") == [("shop", "t")]


def script(topic, columns, select="SELECT * FROM s", source="format = 'debezium_json'"):
    return f"""
        CREATE TABLE s ({columns}) WITH (connector = 'kafka', {source},
          bootstrap_servers = '{topic.broker}', topic = '{topic.name}');
        CREATE STREAMING PIPELINE t AS INSERT INTO shop.t {select};"""


def test_a_rebuild_changes_a_type_and_old_rows_keep_their_values(lake, topic):
    lake.apply(script(topic, "id BIGINT, code INT, PRIMARY KEY (id)"))
    produce(topic, [change("c", n, id=n, code=n * 10) for n in (1, 2, 3)])
    lake.run("ingest", "t")
    lake.run("compact")
    topic.delete_before(2)
    produce(topic, [change("c", 4, id=4, code="A7"), change("d", 5, id=2)])

    retyped = lake.file(script(topic, "id BIGINT, code TEXT, PRIMARY KEY (id)"), ".sql")
    assert "--rebuild" in lake.fail("apply", retyped)
    assert "would rebuild" in lake.run("apply", retyped, "--rebuild", "t", "--dry-run")
    lake.run("apply", retyped, "--rebuild", "t")
    expected = [(1, "10"), (3, "30"), (4, "A7")]
    assert values(lake.pyiceberg("shop.t"), "id", "code") == expected
    assert values(lake.duckdb("shop.t"), "id", "code") == expected

    lossy = script(topic, "id BIGINT, code BOOLEAN, PRIMARY KEY (id)")
    assert "would lose their values" in lake.fail("apply", lake.file(lossy), "--rebuild", "t")
    assert values(lake.sql("SELECT * FROM shop.t_live"), "id", "code") == expected


def test_a_rebuild_changes_the_key_though_the_topic_has_deletes_by_the_old_one(lake, topic):
    def by_both(op, lsn, **row):
        return Message(
            json.dumps({"id": row["id"], "site": row["site"]}), change(op, lsn, **row).value
        )

    columns = "id BIGINT, site TEXT, v BIGINT"
    lake.apply(script(topic, columns))
    produce(topic, [change("c", n, id=n, site="a", v=n) for n in (1, 2, 3)])
    lake.run("ingest", "t")
    produce(topic, [change("d", 4, id=2, site=""), change("u", 5, id=3, site="b", v=5)])
    produce(topic, [by_both("c", 6, id=1, site="b", v=6), by_both("u", 7, id=3, site="b", v=7)])
    assert "--rebuild" in lake.fail("ingest", "t")

    rekeyed = script(topic, f"{columns}, PRIMARY KEY (id, site)")
    lake.run("apply", lake.file(rekeyed), "--rebuild", "t")
    produce(topic, [by_both("c", 8, id=3, site="c", v=8)])
    lake.run("ingest", "t")
    lake.run("compact")
    expected = [(1, "a", 1), (1, "b", 6), (3, "b", 7), (3, "c", 8)]
    assert values(lake.pyiceberg("shop.t"), "id", "site", "v") == expected


@pytest.mark.parametrize("expired", [0, 2])
def test_a_rebuild_mends_the_history_of_the_records_that_it_reads(lake, topic, expired):
    kept = {"sink": "history = 'true'"}
    changes(lake, topic, "SELECT id, -cents AS cents FROM {source}", **kept)
    versions = [(1, 10), (2, 20), (1, 11), (1, 12), (3, 30)]
    for n, (key, cents) in enumerate(versions, 1):
        produce(topic, [event("u", n, {"connector": "postgresql", "lsn": n}, id=key, cents=cents)])
    lake.run("ingest", "t")
    lake.run("compact")
    topic.delete_before(expired)
    changes(lake, topic, **kept)
    lake.run("rebuild", "t")
    unmended = [(key, -cents) for key, cents in versions[:expired]]
    assert stored(lake, "shop.t_history") == sorted(unmended + versions[expired:])
    assert stored(lake) == [(1, 12), (2, -20 if expired else 20), (3, 30)]


@pytest.mark.parametrize("wrong", ["cents = 4", "cents = 1", "cents / 0 = 1"])
def test_a_rewind_keeps_the_order_across_partitions_of_records_that_left_no_row(
    lake, broker, wrong
):
    topic, began = Topic(broker, 2), now()
    layout = {"layout": f"({COLUMNS}, PRIMARY KEY (id))", "sink": "'write.upsert.enabled' = 'true'"}
    events(lake, topic, f"SELECT id, cents FROM {{source}} WHERE {wrong}", **layout)
    for partition, key, cents in [(0, 3, 0), (0, 1, 1), (1, 1, 2), (1, 2, 3), (0, 2, 4), (0, 3, 5)]:
        topic.produce([{"id": key, "cents": cents}], partition)
        time.sleep(0.002)
    lake.run("ingest", "t")
    events(lake, topic, **layout)
    lake.run("rewind", "t", "--to", began)
    lake.run("ingest", "t")
    lake.run("compact")
    assert stored(lake) == [(1, 2), (2, 4), (3, 5)]


def test_a_rebuild_leaves_no_key_that_the_wrong_query_made(lake, topic):
    layout = {"layout": f"({COLUMNS}, PRIMARY KEY (id))", "sink": "'write.upsert.enabled' = 'true'"}
    events(lake, topic, **layout)
    topic.produce(rows(1, 4))
    lake.run("ingest", "t")
    events(lake, topic, "SELECT id + 100 AS id, cents FROM {source}", **layout)
    topic.produce(rows(4, 7))
    lake.run("ingest", "t")
    topic.delete_before(2)
    events(lake, topic, **layout)
    lake.run("rebuild", "t")
    assert stored(lake) == values(rows(1, 7), "id", "cents")


def test_a_chained_pipeline_stops_after_a_rewind_and_its_rebuild_mends_it(lake, topic):
    began = now()
    events(lake, topic, "SELECT id, 0 * cents AS cents FROM {source}")
    lake.apply("""
        CREATE TABLE up WITH (connector = 'iceberg', type = 'source', table = 'shop.t');
        CREATE STREAMING PIPELINE chain AS INSERT INTO shop.copy SELECT id, cents FROM up""")
    topic.produce(rows(1, 5))
    lake.run("ingest", "t")
    lake.run("ingest", "chain")
    events(lake, topic)
    lake.run("rewind", "t", "--to", began)
    lake.run("ingest", "t")
    assert "ALTER PIPELINE chain REBUILD" in lake.fail("ingest", "chain")
    lake.run("rebuild", "chain")
    topic.produce(rows(5, 7))
    lake.run("ingest", "t")
    lake.run("ingest", "chain")
    assert stored(lake, "shop.copy") == values(rows(1, 7), "id", "cents")


def test_rows_that_a_new_snapshot_lacks_are_pruned(lake, topic):
    changes(lake, topic)
    produce(topic, [change("c", n, id=n, cents=n) for n in (1, 2, 3)])
    lake.run("ingest", "t")
    prune = f"ALTER TABLE shop.t PRUNE BEFORE TIMESTAMP '{now()}'"
    assert "no snapshot has been ingested" in lake.fail("sql", prune)
    produce(
        topic, [change("r", 9, id=n, cents=n) for n in (1, 3)] + [change("c", 10, id=4, cents=4)]
    )
    lake.run("ingest", "t")
    assert "would delete 1 row" in lake.run("sql", f"EXPLAIN {prune}")
    lake.run("sql", prune)
    assert stored(lake) == [(1, 1), (3, 3), (4, 4)]
