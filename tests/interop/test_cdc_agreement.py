"""The SQL for other engines against the fold, at every point of random deliveries.

Partitions lag, keys change with unchanged values, the connector restarts, the table is truncated,
and merges fall anywhere. The SQL may refuse while a value has moved further than it can follow.
It may never give other rows. `--seeds 10` runs ten times as many deliveries.
"""

import json
import random
from collections import Counter
from dataclasses import replace

import duckdb
import pytest

from benches.harness.peers import duckdb_with_iceberg
from support import changes
from support.changes import Feed, Message, event
from support.live import live_in

COLUMNS = "id INT, status TEXT, body TEXT, PRIMARY KEY (id)"
TOAST = "__debezium_unavailable_value"
KEYS, STATEMENTS = 8, 40


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(6 * metafunc.config.getoption("--seeds")))


@pytest.fixture(scope="module")
def session():
    with duckdb_with_iceberg() as opened:
        yield opened


def postgresql(op, lsn, **row):
    return event(op, lsn, {"connector": "postgresql", "lsn": lsn}, **row)


def statement(chance, rows, lsn, key_changes):
    """Changes `rows`, and gives the records that Debezium sends for that."""
    key, other, kind = chance.randrange(KEYS), chance.randrange(KEYS), chance.random()
    status, tombstone = f"status {lsn}", Message(json.dumps({"id": key}), None)
    if kind < 0.03:
        rows.clear()
        return [postgresql("t", lsn)]
    if key not in rows or kind < 0.2:
        op, rows[key] = "u" if key in rows else "c", (status, f"body {lsn}")
        return [postgresql(op, lsn, id=key, status=status, body=f"body {lsn}")]
    _, body = rows.pop(key)
    if kind < 0.35:
        return [postgresql("d", lsn, id=key), tombstone]
    if kind < 1 - key_changes or other in rows or other == key:
        rows[key] = (status, body)
        return [postgresql("u", lsn, id=key, status=status, body=TOAST)]
    rows[other] = (status, body)
    new_key = {"__debezium.newkey": json.dumps({"id": other})}
    arrival = postgresql("c", lsn, id=other, status=status, body=TOAST)
    return [
        replace(postgresql("d", lsn, id=key), headers=new_key),
        replace(tombstone, headers=new_key),
        replace(arrival, headers={"__debezium.oldkey": json.dumps({"id": key})}),
    ]


def workload(chance, restarts, key_changes):
    rows, statements, sent = {}, [], []
    for lsn in range(1, STATEMENTS):
        statements.append(statement(chance, rows, lsn, key_changes))
        again = chance.randint(2, 8) if restarts and chance.random() < 0.1 else 1
        sent += [message for records in statements[-again:] for message in records]
    return rows, [replace(one, sent_ms=100_000 + 2000 * n) for n, one in enumerate(sent)]


def by_key(rows):
    return {row["id"]: (row["status"], row["body"]) for row in rows}


def rows_unless_refused(session, lake):
    try:
        return by_key(live_in(session, lake, "t"))
    except duckdb.InvalidInputException as error:
        if "after its next compaction" not in str(error):
            raise
        return None


def test_the_sql_gives_the_rows_of_the_fold_or_refuses(lake, session, seed):
    chance, outcomes = random.Random(seed), Counter()
    partitions, key_changes = [(1, 0.3), (3, 0), (3, 0.25)][seed % 3]
    changes.define(lake, "t", COLUMNS)
    feed, (rows, messages) = Feed(lake, "t"), workload(chance, seed % 2, key_changes)
    for batch in deliveries(messages, partitions, chance):
        lake.run(*feed.command(batch))
        folded = by_key(lake.sql("SELECT * FROM shop.t_live"))
        in_sql = rows_unless_refused(session, lake)
        assert in_sql == folded or (in_sql is None and key_changes)
        outcomes["refused" if in_sql is None else "equal"] += 1
        if chance.random() < 0.5:
            lake.run("compact", "shop.t")
            # Where nothing lags, a merge always ends a refusal.
            assert partitions > 1 or by_key(live_in(session, lake, "t")) == folded
    lake.run("compact", "shop.t")
    assert by_key(live_in(session, lake, "t")) == rows
    assert outcomes["equal"], outcomes
    print(outcomes)


def deliveries(messages, partitions, chance):
    """Short batches, in which any partition may lag."""
    queues = {partition: [] for partition in range(partitions)}
    for message in messages:
        queues[json.loads(message.key or '{"id": 0}')["id"] % partitions].append(message)
    while waiting := [partition for partition, queue in queues.items() if queue]:
        partition, count = chance.choice(waiting), chance.randint(1, 9)
        yield {partition: queues[partition][:count]}
        del queues[partition][:count]


def test_a_value_that_moved_twice_is_refused_until_it_is_merged(lake, session):
    changes.define(lake, "t", COLUMNS)
    messages = [postgresql("c", 1, id=1, status="s", body="large")]
    for new in (2, 3):
        arrival = postgresql("c", new, id=new, status="s", body=TOAST)
        header = {"__debezium.oldkey": json.dumps({"id": new - 1})}
        messages += [postgresql("d", new, id=new - 1), replace(arrival, headers=header)]
    Feed(lake, "t").send(*messages)
    with pytest.raises(duckdb.InvalidInputException, match="after its next compaction"):
        live_in(session, lake, "t")
    lake.run("compact", "shop.t")
    assert by_key(live_in(session, lake, "t")) == {3: ("s", "large")}


def test_a_late_change_stays_dead_when_the_delete_that_beat_it_is_gone(lake, session):
    changes.define(lake, "t", COLUMNS)
    feed = Feed(lake, "t")
    feed.send(postgresql("d", 5, id=1))
    feed.send(*(postgresql("c", n, id=n, status="s", body="b") for n in (1, 2)), partition=1)
    lake.run("compact", "shop.t")
    lake.table("shop.t_changelog").delete("_op = 'd'")
    assert by_key(live_in(session, lake, "t")) == {2: ("s", "b")}
