"""A keyed table's live view, in Frazil and as the SQL that other engines get."""

import duckdb

from benches.harness.peers import duckdb_with_iceberg, iceberg_scan

from .changes import comparable
from .lake import Lake, Row


def merged(lake: Lake, table: str, *options: str) -> None:
    """Compacts, and checks that the live view had foretold the result."""
    live = lake.sql(f"SELECT * FROM shop.{table}_live ORDER BY _version")
    lake.run("compact", f"shop.{table}", *options)
    assert lake.sql(f"SELECT * FROM shop.{table} ORDER BY _version") == live


def live_in_duckdb(lake: Lake, table: str) -> list[Row]:
    with duckdb_with_iceberg() as session:
        return live_in(session, lake, table)


def live_in(session: duckdb.DuckDBPyConnection, lake: Lake, table: str) -> list[Row]:
    views = lake.sql(f"SHOW CREATE VIEW shop.{table}_live")
    session.execute("CREATE SCHEMA IF NOT EXISTS shop")
    for name in (f"shop.{table}", f"shop.{table}_changelog"):
        scan = iceberg_scan(lake.table(name).metadata_location)
        session.execute(f"CREATE OR REPLACE TABLE {name} AS FROM {scan}")
    session.execute(next(view["statement"] for view in views if view["dialect"] == "duckdb"))
    result = session.execute(f"FROM shop.{table}_live")
    names = [column[0] for column in result.description]
    return comparable(dict(zip(names, row, strict=True)) for row in result.fetchall())
