"""PyIceberg and DuckDB read what Frazil wrote: every type, and the same rows under filters."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest
from pyiceberg import expressions

KEY = "f79c3e09-677c-4bbd-a479-3f349cb785e7"
# A column's name and type, a value as JSON, and that value as Python.
TYPES = [
    ("flag", "BOOLEAN", True, True),
    ("tiny", "TINYINT", -128, -128),
    ("small", "SMALLINT", 32767, 32767),
    ("whole", "INT", -(2**31), -(2**31)),
    ("big", "BIGINT", 2**63 - 1, 2**63 - 1),
    ("single", "FLOAT", 1.5, 1.5),
    ("wide", "DOUBLE", 0.1, 0.1),
    ("price", "DECIMAL(9, 2)", -1234567.89, Decimal("-1234567.89")),
    ("exact", "DECIMAL(38, 10)", "9" * 28 + ".0000000001", Decimal("9" * 28 + ".0000000001")),
    ("words", "TEXT", 'é\n"🧊"', 'é\n"🧊"'),
    ("raw", "BYTEA", "AP8=", b"\x00\xff"),
    ("born", "DATE", "1969-12-31", date(1969, 12, 31)),
    ("clock", "TIME", "23:59:59.000001", time(23, 59, 59, 1)),
    ("naive", "TIMESTAMP", "2026-03-01T01:02:03.456789", datetime(2026, 3, 1, 1, 2, 3, 456789)),
    ("zoned", "TIMESTAMPTZ", "2026-03-01T01:00:00+02:00", datetime(2026, 2, 28, 23, tzinfo=UTC)),
    ("token", "UUID", KEY, UUID(KEY)),
    ("list", "ARRAY<INT>", [1, None], [1, None]),
    ("pairs", "MAP<TEXT, BIGINT>", {"a": 1, "b": None}, {"a": 1, "b": None}),
    ("place", "ROW<x DOUBLE, tags ARRAY<ROW<n INT>>>", *[{"x": 2.5, "tags": [{"n": 1}]}] * 2),
]


def define(lake, columns, layout=""):
    lake.apply(f"""
        CREATE TABLE input (id INT, {columns})
        WITH (connector = 'kafka', bootstrap_servers = '127.0.0.1:9', topic = 't', format = 'json');
        CREATE TABLE output (id INT, {columns}) {layout}
        WITH (connector = 'iceberg', namespace = 'app', table = 'rows');
        CREATE STREAMING PIPELINE rows_in AS INSERT INTO output SELECT * FROM input;
    """)


def load(lake, records):
    lake.run(
        "ingest", "rows_in", "--file", lake.file("".join(json.dumps(r) + "\n" for r in records))
    )


def ids(rows):
    return sorted(row["id"] for row in rows)


def test_every_type_reads_back_the_same(lake):
    names = [name for name, *_ in TYPES]
    define(lake, ", ".join(f"{name} {sql}" for name, sql, *_ in TYPES))
    load(lake, [{"id": 1, **{name: value for name, _, value, _ in TYPES}}, {"id": 2}])
    expected = [{name: value for name, *_, value in TYPES}, dict.fromkeys(names)]

    assert (
        lake.duckdb("app.rows", f"SELECT {', '.join(names)} FROM {{table}} ORDER BY id") == expected
    )
    arrow = lake.table("app.rows").scan().to_arrow().sort_by("id").select(names)
    assert arrow.to_pylist(maps_as_pydicts="strict") == expected


@pytest.mark.parametrize(
    "prefix", ["x" * 300, "é" * 15 + "🧊" * 100, "\U0010ffff" * 40], ids=["ascii", "wide", "last"]
)
def test_filters_on_long_strings_lose_no_row(lake, prefix):
    define(lake, "words TEXT")
    words = {1: "a", 2: prefix + "b", 3: prefix + "c", 4: prefix + "d", 5: prefix, 6: None}
    for file in ([1, 2], [3, 4], [5, 6]):
        load(lake, [{"id": number, "words": words[number]} for number in file])

    for operator, predicate, value, expected in [
        ("=", expressions.EqualTo, words[2], [2]),
        ("=", expressions.EqualTo, words[4], [4]),
        (">", expressions.GreaterThan, words[3], [4]),
        (">=", expressions.GreaterThanOrEqual, prefix, [2, 3, 4, 5]),
        ("<", expressions.LessThan, words[3], [1, 2, 5]),
        ("<>", expressions.NotEqualTo, prefix, [1, 2, 3, 4]),
    ]:
        query = f"SELECT id FROM {{table}} WHERE words {operator} '{value}'"
        assert ids(lake.pyiceberg("app.rows", "id", where=predicate("words", value))) == expected
        assert ids(lake.duckdb("app.rows", query)) == expected
        assert ids(lake.sql(query.replace("{table}", "app.rows"))) == expected


@pytest.mark.parametrize(
    "partitioning", ["words", "bucket(4, words), day(seen)", "truncate(2, words), hour(seen)"]
)
def test_partition_values_agree_with_the_readers_own_transforms(lake, partitioning):
    define(lake, "words TEXT, seen TIMESTAMP", f"PARTITIONED BY ({partitioning})")
    words = ["a/b", "..", "é🧊 x", "100%", "a=b?#", "", "null"]
    times = [f"19{69 + number % 2}-12-31T{23 - number}:30:00" for number in range(len(words))]
    records = [{"id": n, "words": word, "seen": times[n]} for n, word in enumerate(words)]
    load(lake, [*records, {"id": 99}])

    assert ids(lake.pyiceberg("app.rows", "id", where="words IS NULL")) == [99]
    for number, word in enumerate(words):
        where = f"words = '{word}' AND seen = '{times[number]}'"
        assert ids(lake.pyiceberg("app.rows", "id", where=where)) == [number]
        query = f"SELECT id FROM {{table}} WHERE {where}"
        assert ids(lake.sql(query.replace("{table}", "app.rows"))) == [number]
        # DuckDB 1.5 rounds days before 1970 up, and so looks in the wrong partition.
        if times[number] > "1970" or "day" not in partitioning:
            assert ids(lake.duckdb("app.rows", query)) == [number]
