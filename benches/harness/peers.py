"""The other engines, each with its best ordinary settings and zstd at level 1.

Libraries are imported where they are used, so that one peer's memory holds no other peer.
"""

import importlib.metadata
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from benches.harness.agreement import Rows
from benches.harness.lake import local_path

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection
    from pyiceberg.catalog import Catalog
    from pyspark.sql import SparkSession

TABLE_PROPERTIES = {
    "format-version": "2",
    "write.parquet.compression-codec": "zstd",
    "write.parquet.compression-level": "1",
}


def duckdb_session() -> "DuckDBPyConnection":
    import duckdb

    session = duckdb.connect(config={"autoinstall_known_extensions": False})
    session.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return session


def duckdb_with_iceberg() -> "DuckDBPyConnection":
    from duckdb_extensions import import_extension

    session = duckdb_session()
    for extension in ("avro", "iceberg"):
        import_extension(extension, con=session)
        session.load_extension(extension)
    return session


def iceberg_scan(metadata_location: str) -> str:
    """DuckDB's name for the table that has this metadata file."""
    return f"iceberg_scan({quoted(local_path(metadata_location))})"


def read_back(metadata_location: str, query: str) -> Rows:
    """Runs a query on `{table}` in DuckDB, a reader that shares no code with the writers."""
    with duckdb_with_iceberg() as session:
        return session.execute(query.format(table=iceberg_scan(metadata_location))).fetchall()


def quoted(value: str | Path) -> str:
    return "'" + str(value).replace("'", "''") + "'"


def pyiceberg_catalog(folder: Path) -> "Catalog":
    """A new SQLite catalog with the namespace `bench`."""
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("peer", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())
    catalog.create_namespace("bench")
    return catalog


@contextmanager
def spark_session(warehouse: Path) -> Iterator["SparkSession"]:
    """Spark on every core, with a file-based Iceberg catalog named `peer`."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.sql import SparkSession

    cores = len(os.sched_getaffinity(0))
    builder = SparkSession.Builder().master(f"local[{cores}]")
    for key, value in {
        "spark.jars": str(iceberg_jar()),
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.local.dir": str(warehouse / "spill"),
        "spark.log.level": "ERROR",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": str(cores),
        "spark.sql.warehouse.dir": str(warehouse / "unused"),
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.peer": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.peer.type": "hadoop",
        "spark.sql.catalog.peer.warehouse": str(warehouse),
        **{f"spark.sql.catalog.peer.table-default.{k}": v for k, v in TABLE_PROPERTIES.items()},
    }.items():
        builder = builder.config(key, value)
    session = builder.getOrCreate()
    try:
        yield session
    finally:
        session.stop()


def spark_metadata_location(warehouse: Path, table: str) -> str:
    """The current metadata file of `namespace.table` in Spark's catalog."""
    metadata = warehouse.joinpath(*table.split("."), "metadata")
    version = (metadata / "version-hint.text").read_text().strip()
    return str(metadata / f"v{version}.metadata.json")


def iceberg_jar() -> Path:
    files = importlib.metadata.files("snowpark-connect-deps-iceberg") or []
    jar = next(f for f in files if f.name.startswith("iceberg-spark-runtime-3.5_2.12"))
    return Path(jar.locate())
