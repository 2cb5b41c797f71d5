"""A one-node Trino with the Iceberg plugin alone, which starts several times faster."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests

from .processes import TOOLS, Processes, StackError, free_port
from .services import ACCESS_KEY, REGION, SECRET_KEY

HOME = TOOLS / "trino/opt/trino-server"
QUICK_START = ("-Xmx2G", "-XX:TieredStopAtLevel=1")
# Trino says that it has started before it knows that its own node has the catalog.
SECONDS_TO_FIND_ITSELF = 30


def postgres_catalog(url: str, s3: str, warehouse: str) -> dict[str, str]:
    """The properties with which Trino reads a lake whose catalog is in PostgreSQL."""
    address = urlsplit(url)
    jdbc = {
        "catalog-name": "frazil",
        "driver-class": "org.postgresql.Driver",
        "connection-url": f"jdbc:postgresql://{address.hostname}:{address.port}{address.path}",
        "connection-user": address.username or "",
        "default-warehouse-dir": warehouse,
    }
    return {
        "iceberg.catalog.type": "jdbc",
        **{f"iceberg.jdbc-catalog.{name}": value for name, value in jdbc.items()},
        "fs.native-s3.enabled": "true",
        "s3.endpoint": s3,
        "s3.region": REGION,
        "s3.path-style-access": "true",
        "s3.aws-access-key": ACCESS_KEY,
        "s3.aws-secret-key": SECRET_KEY,
    }


def start(
    processes: Processes, catalog: Mapping[str, str], jvm: Sequence[str] = QUICK_START
) -> str:
    """Serves `catalog` under the name `iceberg`, and returns HOST:PORT."""
    folder = processes.folder / "trino"
    (folder / "plugin").mkdir(parents=True)
    (folder / "plugin/iceberg").symlink_to(HOME / "plugin/iceberg")
    port = free_port()
    _write(folder / "catalog/iceberg.properties", {"connector.name": "iceberg", **catalog})
    _write(
        folder / "config.properties",
        {
            "node.environment": "frazil",
            "node.bind-ip": "127.0.0.1",
            "node.internal-address": "127.0.0.1",
            "http-server.http.port": port,
            "http-server.log.enabled": "false",
            "discovery.uri": f"http://127.0.0.1:{port}",
            "plugin.dir": folder / "plugin",
            "catalog.config-dir": folder / "catalog",
        },
    )
    command = [
        TOOLS / "trino/bin/java",
        *[*jvm, "-Djdk.attach.allowAttachSelf=true"],
        *["-cp", HOME / "lib/*", f"-Dconfig={folder}/config.properties"],
        "io.trino.server.TrinoServer",
    ]
    processes.start("trino", command, ready=lambda: _has_started(port))
    return f"127.0.0.1:{port}"


def folder_catalog(folder: Path) -> dict[str, str]:
    """The properties of an empty catalog, in which `register` opens tables on the local disk."""
    return {
        "iceberg.catalog.type": "TESTING_FILE_METASTORE",
        "hive.metastore.catalog.dir": folder.as_uri(),
        "iceberg.register-table-procedure.enabled": "true",
    }


def register(address: str, table: str, metadata_location: str) -> None:
    """Makes `namespace.table` the version of a table that has this metadata file."""
    namespace, name = table.split(".")
    location, _, file = metadata_location.rpartition("/metadata/")
    query(address, f"CREATE SCHEMA IF NOT EXISTS {namespace}")
    query(address, f"CALL system.register_table('{namespace}', '{name}', '{location}', '{file}')")


def query(address: str, sql: str) -> list[list[Any]]:
    """The rows of a statement in the catalog `iceberg`."""
    give_up = time.monotonic() + SECONDS_TO_FIND_ITSELF
    rows, error = _execute(address, sql)
    while error and error["errorName"] == "NO_NODES_AVAILABLE" and time.monotonic() < give_up:
        time.sleep(0.5)
        rows, error = _execute(address, sql)
    if error:
        raise StackError(f"Trino refused {sql}: {error['message']}")
    return rows


def _execute(address: str, sql: str) -> tuple[list[list[Any]], dict[str, Any] | None]:
    headers = {"X-Trino-User": "frazil", "X-Trino-Catalog": "iceberg", "X-Trino-Time-Zone": "UTC"}
    url = f"http://{address}/v1/statement"
    page = requests.post(url, sql.encode(), headers=headers, timeout=600).json()
    rows = page.get("data", [])
    while "nextUri" in page:
        page = requests.get(page["nextUri"], headers=headers, timeout=600).json()
        rows += page.get("data", [])
    return rows, page.get("error")


def _write(file: Path, properties: Mapping[str, object]) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))


def _has_started(port: int) -> bool:
    try:
        return not requests.get(f"http://127.0.0.1:{port}/v1/info", timeout=10).json()["starting"]
    except requests.RequestException:
        return False
