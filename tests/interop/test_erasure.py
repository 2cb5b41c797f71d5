"""After an erasure no file of the lake holds the value, and nothing brings it back."""

from support.amending import Copy, now, traces, values
from support.changes import Message, change, define, produce

ANN = "ann@example.com"
WHERE = ("--where", f"email = '{ANN}'")


def test_an_erasure_leaves_no_trace_in_an_append_table_or_what_was_made_of_it(lake, topic):
    began, plain = now(), "connector = 'kafka', format = 'json'"
    where = {"source": plain, "broker": topic.broker, "topic": topic.name}
    define(lake, "visits", "id BIGINT, email TEXT", layout="PARTITIONED BY (email)", **where)
    lake.apply("""
        CREATE TABLE up WITH (connector = 'iceberg', type = 'source', table = 'shop.visits');
        CREATE STREAMING PIPELINE same AS INSERT INTO shop.same SELECT id, email FROM up;
        CREATE STREAMING PIPELINE other AS
          INSERT INTO shop.other SELECT id, 'to ' || email AS line FROM up;
        CREATE MATERIALIZED VIEW shop.counts AS
          SELECT email, count(*) AS n FROM shop.visits GROUP BY email;
        CREATE MATERIALIZED VIEW shop.busy AS SELECT email FROM shop.counts WHERE n > 1""")

    def catch_up():
        for pipeline in ("visits", "same", "other"):
            lake.run("ingest", pipeline)
        lake.run("refresh")

    for first in (0, 10):
        topic.produce(
            {"id": first + n, "email": ANN if n < 2 else f"jo{ANN[:3]}@x"} for n in range(4)
        )
        topic.produce([{"id": "bad", "email": ANN}, {"id": "bad", "email": "bob@example.com"}])
        catch_up()
    lake.run("compact", "--force")
    copy = Copy(lake, "shop.visits", "id")
    assert len(copy.rows()) == 8
    assert len(traces(lake, ANN)) > 10

    assert "would erase 4 rows, 2 dead letters" in lake.run("erase", "visits", *WHERE, "--dry-run")
    assert "shop.same: 4 rows" in lake.fail("erase", "visits", *WHERE, "--check")
    assert "first compaction after" in lake.run("erase", "visits", *WHERE)
    assert "old files, until" in lake.fail("erase", "visits", *WHERE, "--check")
    lake.run("erase", "visits", *WHERE, "--now")
    assert traces(lake, ANN) == []
    assert "Nothing is left" in lake.run("erase", "visits", *WHERE, "--check")
    assert traces(lake, "bob@example.com")

    others = [(12,), (13,), (2,), (3,)]
    assert values(copy.rows(), "id") == others
    catch_up()
    for table in ("visits", "same", "other"):
        assert values(lake.pyiceberg(f"shop.{table}"), "id") == others
    assert lake.pyiceberg("shop.counts") == [{"email": "joann@x", "n": 4}]

    # Under this query no hash of the value matches, and the dead letters would be rows.
    select = "SELECT TRY_CAST(id AS BIGINT) AS id, upper(email) AS email FROM {source}"
    define(lake, "visits", "id TEXT, email TEXT", select=select, **where)
    for command in (("dlq", "replay"), ("rewind", "--to", began), ("rebuild",)):
        lake.run(*command, "visits")
        lake.run("ingest", "visits")
        assert values(lake.pyiceberg("shop.visits"), "id") == [*others, (None,), (None,)]
    assert traces(lake, ANN) == traces(lake, ANN.upper()) == []


def test_an_erasure_leaves_no_trace_in_a_keyed_table_or_its_histories(lake, topic):
    options = {"sink": "history = 'true', deletes = 'soft'", "broker": topic.broker}
    define(lake, "people", "id BIGINT, email TEXT, city TEXT", topic=topic.name, **options)
    define(lake, "orders", "id BIGINT, at TIMESTAMP", source="connector = 'kafka', format = 'json'")
    batches = [
        [change("c", n, id=n, email=email, city=f"first{n}") for n, email in enumerate([ANN] * 3)],
        [change("c", 3, id=3, email="bob@example.com", city="first3"), Message(None, f"[{ANN}")],
        [change("u", 4, id=0, email=ANN, city="second0"), change("d", 5, id=1)],
        [change("u", 6, id=2, email="anonymous", city="second2")],
    ]
    for batch in batches:
        produce(topic, batch)
        lake.run("ingest", "people")
        lake.run("compact", "people")
    lake.run("ingest", "orders", "--file", lake.file('{"id": 0, "at": "2100-01-01 00:00:00"}\n'))
    lake.apply("""CREATE MATERIALIZED VIEW shop.joined AS SELECT o.id, p.email FROM shop.orders o
                  LEFT JOIN shop.people FOR SYSTEM_TIME AS OF o.at AS p ON p.id = o.id""")
    lake.run("refresh")
    assert lake.pyiceberg("shop.joined") == [{"id": 0, "email": ANN}]

    lake.run("sql", f"ERASE NOW FROM shop.people WHERE email = '{ANN}'")
    for gone in (ANN, "first0", "second0", "first1", "first2"):
        assert traces(lake, gone) == []
    left = [(2, "anonymous", "second2"), (3, "bob@example.com", "first3")]
    for table in ("people", "people_history", "people_changelog"):
        assert values(lake.pyiceberg(f"shop.{table}"), "id", "email", "city") == left
    assert lake.pyiceberg("shop.joined") == [{"id": 0, "email": None}]

    lake.run("rebuild", "people")
    assert values(lake.pyiceberg("shop.people"), "id", "email", "city") == left
    assert traces(lake, ANN) == []
    produce(topic, [change("c", 7, id=0, email="new@example.com", city="third0")])
    lake.run("ingest", "people")
    lake.run("rebuild", "people")
    assert values(lake.pyiceberg("shop.people"), "id") == [(0,), (2,), (3,)]
