"""The random workloads of PostgreSQL, MySQL and MongoDB, against each database's own rows.

`CDC_SEEDS=20` tries more cuts of the captures, and more live workloads.
"""

import os
import random

import pytest

from support import changes
from support.changes import Feed
from support.databases import history
from support.databases.capture import WORKLOADS
from support.kafka import Topic
from support.recordings import Recording, without_schemas

SEEDS = range(int(os.environ.get("CDC_SEEDS", "1")))
RELATIONAL = [(name, t) for name in ("postgresql", "mysql") for t in ("types", "items", "tallies")]
COLLECTIONS = ["types", "by_text", "by_number", "by_document"]
DOCUMENTS = [(name, one) for name in ("mongodb", "mongodb-flattened") for one in COLLECTIONS]


def define(lake, name, table, **where):
    """Declares nothing but a BIGINT UNSIGNED, whose schema is that of a BIGINT."""
    if (name, table) == ("mysql", "types"):
        source = "connector = 'kafka', format = 'debezium_json', schema_evolution = 'add'"
        columns = "id INT, c_bigint_unsigned BIGINT UNSIGNED, PRIMARY KEY (id)"
        changes.define(lake, table, columns, source=source, **where)
    else:
        changes.define(lake, table, **where)


def replay(lake, table, messages, partitions, chance):
    feed = Feed(lake, table)
    for batch in changes.cut(messages, partitions, chance):
        lake.run(*feed.command(batch))
        if chance.random() < 0.3:
            lake.run("compact", f"shop.{table}")


def check(lake, table, source_table):
    assert lake.jsonl("dlq", "list", table) == []
    lake.run("compact", f"shop.{table}")
    source_table.assert_mirrored(lake, f"shop.{table}")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize(("name", "table"), RELATIONAL + DOCUMENTS)
def test_a_capture_ends_equal_to_its_database(lake, name, table, partitions, seed):
    recording, chance = Recording.load(name), random.Random(f"{name} {table} {seed}")
    define(lake, name, table)
    replay(lake, table, recording.messages(table), partitions, chance)
    check(lake, table, recording.tables[table])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["postgresql", "mysql", "mongodb"])
def test_every_type_is_right_without_schemas(lake, name, seed):
    recording, chance = Recording.load(name), random.Random(f"{name} {seed}")
    expected = recording.tables["types"].declarable()
    # Debezium escapes an enum's commas, and only a schema says that a column is an enum.
    expected.kinds.pop("c_enum" if name == "mysql" else "", None)
    columns = [f"{column} {type}" for column, type in expected.declarations.items()]
    changes.define(lake, "types", ", ".join([*columns, "PRIMARY KEY (id)"]) if columns else "")
    replay(lake, "types", list(map(without_schemas, recording.messages("types"))), 2, chance)
    if name == "mongodb":
        # This cut parts a collection's first updates, which found no document, from their deletes.
        assert all("no document" in it["reason"] for it in lake.jsonl("dlq", "list", "types"))
        lake.run("dlq", "replay", "types")
    check(lake, "types", expected)


@pytest.mark.heavy
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "name", [pytest.param("postgresql", marks=pytest.mark.jvm), "mysql", "mongodb"]
)
def test_live_debezium_ends_equal_to_its_database(lake, broker, own_processes, name, seed):
    workload, chance = WORKLOADS[name](own_processes, seed), random.Random(seed)
    topics = {table: Topic(broker, partitions=4) for table in workload.tables()}
    for table, topic in topics.items():
        define(lake, name, table, broker=broker, topic=topic.name)

    sent = dict.fromkeys(topics, 0)
    for has_caught_up in history.play(workload, statements=400):
        recording = history.recording(workload)
        for table, topic in topics.items():
            messages = recording.messages(table)
            changes.produce(topic, messages[sent[table] :])
            sent[table] = len(messages)
            lake.run("ingest", table)
            if has_caught_up:
                check(lake, table, recording.tables[table])
            elif chance.random() < 0.5:
                lake.run("compact", f"shop.{table}")

    rows = sum(len(table.rows) for table in recording.tables.values())
    print(f"{name}: {len(recording.records)} records, {rows} rows")
