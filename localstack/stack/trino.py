"""A one-node Trino with the Iceberg plugin alone, which starts several times faster."""

from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

import requests

from .processes import TOOLS, Processes, free_port
from .services import ACCESS_KEY, REGION, SECRET_KEY

HOME = TOOLS / "trino/opt/trino-server"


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


def start(processes: Processes, catalog: Mapping[str, str]) -> str:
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
        *["-Xmx2G", "-XX:TieredStopAtLevel=1", "-Djdk.attach.allowAttachSelf=true"],
        *["-cp", HOME / "lib/*", f"-Dconfig={folder}/config.properties"],
        "io.trino.server.TrinoServer",
    ]
    processes.start("trino", command, ready=lambda: _has_started(port))
    return f"127.0.0.1:{port}"


def _write(file: Path, properties: Mapping[str, object]) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))


def _has_started(port: int) -> bool:
    try:
        return not requests.get(f"http://127.0.0.1:{port}/v1/info", timeout=10).json()["starting"]
    except requests.RequestException:
        return False
