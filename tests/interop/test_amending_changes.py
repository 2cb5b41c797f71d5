"""Rewinds, rebuilds and erasures beside unchanged values, key changes, soft deletes, retention."""

import time

import pytest

from support.amending import now, traces, values
from support.changes import Message, change, define, produce

ANN = "ann@example.com"
UNCHANGED = "__debezium_unavailable_value"
PLAIN = "connector = 'kafka', format = 'json'"
UP = "CREATE TABLE up WITH (connector = 'iceberg', type = 'source', table = 'shop.{}');"
SHORT_LOG = "'changelog.retention' = '1 second'"
NO_SNAPSHOTS = "'snapshot.retention' = '1 second'"


class Table:
    def __init__(self, lake, topic):
        self.lake, self.topic = lake, topic
        self.where = {"broker": topic.broker, "topic": topic.name}

    def of_changes(self, sink="deletes = 'hard'", v="TEXT"):
        columns = f"id BIGINT, v {v}, bio TEXT, PRIMARY KEY (id)"
        define(self.lake, "t", columns, sink=sink, **self.where)

    def of_events(self, columns="id BIGINT, v TEXT", **options):
        define(self.lake, "t", columns, source=PLAIN, **self.where, **options)

    def of_ranked_events(self, sink):
        columns = "id BIGINT, at BIGINT, v TEXT"
        sink = f"'write.upsert.enabled' = 'true', {sink}"
        self.of_events(columns, layout=f"({columns}, PRIMARY KEY (id))", sink=sink)

    def send(self, *records):
        if records and isinstance(records[0], dict):
            self.topic.produce(records)
        else:
            produce(self.topic, records)
        self.lake.run("ingest", "t")
        self.lake.run("compact")

    def outlast_retention(self):
        time.sleep(1.2)
        self.lake.run("compact")
        self.lake.run("compact")
        assert self.lake.pyiceberg("shop.t_changelog") == []

    def rewind(self, moment):
        self.lake.run("rewind", "t", "--to", moment)
        self.lake.run("compact")

    def erase(self, condition, table="t"):
        self.lake.run("erase", table, "--where", condition, "--now")

    def rows(self, columns="id v bio", table="t"):
        return values(self.lake.pyiceberg(f"shop.{table}"), *columns.split())


@pytest.fixture
def t(lake, topic):
    return Table(lake, topic)


def key_change(place, old, **row):
    gone, come = change("d", place, id=old), change("c", place, **row)
    return [
        Message(gone.key, gone.value, {"__debezium.newkey": come.key}),
        Message(gone.key, None),
        Message(come.key, come.value, {"__debezium.oldkey": gone.key}),
    ]


def test_a_rewind_puts_back_unchanged_values_and_deleted_rows(t):
    t.of_changes("deletes = 'soft', history = 'true'")
    t.send(*(change("c", key, id=key, v="a", bio="old") for key in (1, 2, 3)))
    t.send(change("u", 4, id=1, v="b", bio=UNCHANGED), change("d", 5, id=2), change("d", 6, id=3))
    before, moment = t.rows("id v bio _deleted_at"), now()
    t.send(change("u", 7, id=1, v="c", bio="new"), Message('{"id": 2}', None))
    t.send(change("c", 8, id=3, v="z", bio="z"))
    history = "id v bio _valid_from _valid_to"
    after = t.rows("id v bio _deleted_at"), t.rows(history, "t_history")

    t.rewind(moment)
    assert t.rows("id v bio _deleted_at") == before
    t.send()
    assert (t.rows("id v bio _deleted_at"), t.rows(history, "t_history")) == after


@pytest.mark.parametrize("has_snapshots", [True, False])
def test_a_rewind_loses_no_row_whose_changes_have_expired(t, has_snapshots):
    t.of_changes(f"deletes = 'soft', {SHORT_LOG}")
    t.send(*(change("c", key, id=key, v="a", bio="old") for key in (1, 2, 3)))
    t.outlast_retention()
    t.of_changes("deletes = 'soft'" + ("" if has_snapshots else f", {NO_SNAPSHOTS}"))
    t.send(change("c", 4, id=9, v="a", bio="x"))
    before, moment = t.rows(), now()
    moved = key_change(6, 2, id=4, v="a", bio=UNCHANGED)
    t.send(change("d", 5, id=1), *moved, change("u", 7, id=3, v="b", bio=UNCHANGED))
    time.sleep(0 if has_snapshots else 1.2)
    t.send(change("u", 8, id=9, v="b", bio="x"))
    after = t.rows("id v bio _deleted_at")

    t.rewind(moment)
    assert (t.rows() == before) == has_snapshots
    t.send()
    assert t.rows("id v bio _deleted_at") == after


@pytest.mark.parametrize("ranking", ["'upsert.order_by' = 'at'", "'upsert.keep' = 'first'"])
def test_an_old_winner_outlasts_the_rewind_and_the_erasure_of_a_loser(t, ranking):
    t.of_ranked_events(f"{ranking}, {SHORT_LOG}")
    t.send({"id": 1, "at": 100, "v": "winner"})
    t.outlast_retention()
    t.of_ranked_events(ranking)
    t.send({"id": 9, "at": 1, "v": "x"})
    moment = now()
    t.send({"id": 1, "at": 5, "v": ANN})

    t.rewind(moment)
    t.send()
    t.erase(f"v = '{ANN}'")
    assert t.rows("id v") == [(1, "winner"), (9, "x")]
    assert traces(t.lake, ANN) == []


def test_unchanged_values_outlast_a_delete_an_erasure_and_a_rebuild(t):
    t.of_changes()
    t.send(change("c", 1, id=1, v=ANN, bio="one"), change("c", 2, id=2, v="a", bio="two"))
    t.lake.run("sql", "DELETE FROM shop.t WHERE id = 2")
    t.send(*(change("u", 2 + key, id=key, v="b", bio=UNCHANGED) for key in (1, 2)))
    t.erase(f"v = '{ANN}'")
    assert t.rows() == [(1, "b", "one"), (2, "b", "two")]
    t.lake.run("rebuild", "t")
    assert t.rows() == [(1, "b", "one"), (2, "b", "two")]


def test_a_deleted_row_keeps_its_values_in_a_rebuild_without_its_insert(t):
    t.of_changes("deletes = 'soft'")
    t.send(change("c", 1, id=1, v="a", bio="old"), change("u", 2, id=1, v="b", bio=UNCHANGED))
    t.send(change("d", 3, id=1))
    before = t.rows("id v bio _deleted_at")
    t.topic.delete_before(1)
    t.lake.run("rebuild", "t")
    assert t.rows("id v bio _deleted_at") == before


@pytest.mark.parametrize("deletes", ["hard", "soft"])
def test_an_erasure_follows_a_row_back_through_its_key_changes_and_takes_no_other(t, deletes):
    t.of_changes(f"history = 'true', deletes = '{deletes}'")
    t.send(change("c", 1, id=1, v="bob", bio="x"), *key_change(2, 1, id=5, v="bob", bio="x"))
    t.send(change("c", 3, id=1, v=ANN, bio="y"))
    t.send(*key_change(4, 1, id=2, v=ANN, bio="y"), *key_change(5, 2, id=3, v=ANN, bio="y"))
    t.erase("id = 3")
    assert traces(t.lake, ANN) == []
    t.lake.run("rebuild", "t")
    assert t.rows() == [(5, "bob", "x")]
    assert traces(t.lake, ANN) == []


@pytest.mark.parametrize("removal", ["delete", "rewind"])
def test_a_row_that_was_gone_when_it_was_erased_does_not_come_back(t, removal):
    began = now()
    t.of_events()
    t.send({"id": 1, "v": ANN}, {"id": 2, "v": "bob"})
    if removal == "delete":
        t.lake.run("sql", "DELETE FROM shop.t WHERE id = 1")
    else:
        t.rewind(began)
    t.erase(f"lower(v) IN ('{ANN}', 'cy')")
    t.lake.run("rebuild" if removal == "delete" else "ingest", "t")
    assert t.rows("id v") == [(2, "bob")]


def test_an_erasure_leaves_the_dead_letters_of_others(t):
    t.of_events("id BIGINT, cents BIGINT, v TEXT")
    bob, ann = {"id": "bad", "cents": 100000, "v": "bob@example.com"}, {"id": "bad", "v": ANN}
    t.send({"id": 100000, "v": ANN}, bob, ann, *({"id": n, "v": "cy"} for n in range(3)))
    t.erase("v LIKE 'ann%@example.com'")
    assert "1 dead letter could not be judged" in t.lake.run("erase", "t", "--where", "id = 100000")
    assert traces(t.lake, ANN) == []
    assert traces(t.lake, "bob@example.com")


def test_an_erasure_reaches_chained_tables_whatever_their_past(t):
    t.of_events("id BIGINT, uid BIGINT, v TEXT")
    script = (
        UP.format("t")
        + """
        CREATE STREAMING PIPELINE grown AS INSERT INTO shop.grown SELECT id, v{} FROM up;
        CREATE STREAMING PIPELINE failed AS INSERT INTO shop.failed SELECT 10 / id AS x, v FROM up;
        CREATE STREAMING PIPELINE reset AS INSERT INTO shop.reset SELECT id, v FROM up"""
    )
    for column, rows in (("", [{"id": 0, "uid": 7, "v": ANN}]), (", uid", [])):
        t.lake.apply(script.format(column))
        t.send(*rows, *({"id": n, "uid": 8, "v": "bob"} for n in (1, 2)))
        for pipeline in ("grown", "failed", "reset"):
            t.lake.run("ingest", pipeline)
    t.lake.run("sql", "STOP PIPELINE reset; ALTER PIPELINE reset RESET SOURCE TO LATEST")

    assert "Erase from shop.reset" in t.lake.fail("erase", "t", "--where", "uid = 7", "--now")
    assert "Erase from shop.reset" in t.lake.fail("erase", "t", "--where", "uid = 7", "--check")
    t.erase("id = 0", "shop.reset")
    t.lake.run("erase", "t", "--where", "uid = 7", "--check")
    assert traces(t.lake, ANN) == []
    assert len(t.rows("id", "grown")) == 4


def test_a_copy_of_a_changelog_loses_the_earlier_versions_too(t):
    t.of_changes()
    t.send(change("c", 1, id=1, v="old@x.org", bio="x"), change("u", 2, id=1, v=ANN, bio="x"))
    t.send(change("c", 3, id=2, v="bob", bio="x"))
    t.lake.apply(UP.format("t_changelog") + "INSERT INTO shop.copy SELECT id, v FROM up")
    t.lake.run("ingest", "copy")
    t.erase(f"v = '{ANN}'")
    assert traces(t.lake, "old@x.org") == []
    assert t.rows("id", "copy") == [(2,)]


def test_a_prune_waits_for_the_dead_letters_of_its_snapshot(t):
    t.of_changes(v="BIGINT")
    t.send(change("c", 1, id=1, v=1), change("c", 2, id=2, v=2))
    moment = now()
    t.send(change("r", 9, id=1, v=1), change("r", 9, id=2, v="bad"))
    refusal = t.lake.fail("sql", f"ALTER TABLE shop.t PRUNE BEFORE TIMESTAMP '{moment}'")
    assert "Replay or discard them first" in refusal
    assert t.rows("id") == [(1,), (2,)]


@pytest.mark.parametrize("columns", ["usr AS id, at", "id, CAST(at AS DATE) AS at"])
def test_row_number_refuses_a_query_that_gives_its_columns_other_values(lake, columns):
    script = f"""
        CREATE TABLE s (id BIGINT, usr BIGINT, at TIMESTAMP)
        WITH ({PLAIN}, bootstrap_servers = '127.0.0.1:1', topic = 's');
        INSERT INTO shop.t SELECT {columns}
        FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY at DESC) AS n FROM s)
        WHERE n = 1"""
    assert "Give the other value another name" in lake.fail("apply", lake.file(script, ".sql"))
