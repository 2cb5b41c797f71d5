"""A lake as its users see it: through the `frazil` binary, PyIceberg and DuckDB."""

import functools
import json
import os
import subprocess
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from duckdb import DuckDBPyConnection
from duckdb_extensions import import_extension
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.table import Table

from benches.harness.peers import duckdb_with_iceberg, quoted
from stack.services import ACCESS_KEY, REGION, SECRET_KEY

Row = dict[str, Any]
COMMAND_SECONDS = 240


def binary(name: str = "frazil") -> Path:
    """The CLI, or a function's binary beside it."""
    cli = Path(os.environ["FRAZIL_BIN"]).absolute()
    return cli if name == "frazil" else cli.with_name(name)


@dataclass(frozen=True)
class Lake:
    """`folder` is the working directory, and holds the files that commands are given."""

    folder: Path
    location: str
    catalog_url: str | None = None
    aws_endpoint: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)

    def environment(self) -> dict[str, str]:
        settings = {
            "FRAZIL_LAKE": self.location,
            "FRAZIL_CATALOG": self.catalog_url,
            "AWS_ENDPOINT_URL": self.aws_endpoint,
        }
        chosen = {name: value for name, value in settings.items() if value}
        return {**os.environ, **chosen, **self.variables}

    def start(self, *arguments: object) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [binary(), *map(str, arguments)],
            cwd=self.folder,
            env=self.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def attempt(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        return finish(self.start(*arguments))

    def run(self, *arguments: object) -> str:
        """The stdout of a command that must succeed."""
        result = self.attempt(*arguments)
        assert result.returncode == 0, f"frazil {arguments} failed:\n{result.stderr}"
        return result.stdout

    def fail(self, *arguments: object) -> str:
        """The stderr of a command that must fail."""
        result = self.attempt(*arguments)
        assert result.returncode > 0, f"frazil {arguments} gave {result.returncode}"
        assert "panicked" not in result.stderr, result.stderr
        return result.stderr

    def file(self, content: str, suffix: str = ".json") -> Path:
        path = self.folder / f"{uuid.uuid4().hex}{suffix}"
        path.write_text(content, encoding="utf-8")
        return path

    def apply(self, script: str) -> None:
        self.run("apply", self.file(script, ".sql"))

    def jsonl(self, *arguments: object) -> list[Row]:
        lines = self.run(*arguments, "--format", "jsonl").split("\n")
        return [json.loads(line, parse_float=Decimal) for line in lines if line]

    def sql(self, query: str) -> list[Row]:
        return self.jsonl("sql", query)

    def catalog(self) -> Catalog:
        """The lake's catalog in PyIceberg."""
        url = self.catalog_url or f"sqlite:///{self.location}/catalog.db"
        properties: dict[str, Any]
        if url == "glue":
            properties = {"type": "glue", "glue.endpoint": self.aws_endpoint}
        elif url.startswith("http"):
            address, _, query = url.partition("?")
            properties = {"type": "rest", "uri": address, **dict(parse_qsl(query))}
        else:
            uri = url.replace("postgres://", "postgresql+psycopg2://")
            properties = {"type": "sql", "uri": uri, "warehouse": self.location}
        if self.aws_endpoint:
            properties["s3.endpoint"] = self.aws_endpoint
            properties["client.region"] = REGION
            properties["client.access-key-id"] = ACCESS_KEY
            properties["client.secret-access-key"] = SECRET_KEY
        return load_catalog("frazil", **properties)

    def table(self, name: str) -> Table:
        return self.catalog().load_table(name)

    def pyiceberg(self, table: str, *columns: str, where: Any = "true") -> list[Row]:
        scan = self.table(table).scan(row_filter=where, selected_fields=columns or ("*",))
        return list(scan.to_arrow().to_pylist())

    def duckdb(self, table: str, query: str = "SELECT * FROM {table}") -> list[Row]:
        location = self.table(table).metadata_location.removeprefix("file://")
        source = f"iceberg_scan({quoted(location)})"
        with _duckdb(self.aws_endpoint).cursor() as session:
            session.execute("SET TimeZone = 'UTC'")
            result = session.execute(query.replace("{table}", source))
            names = [column[0] for column in result.description]
            return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


@functools.cache
def _duckdb(s3_endpoint: str | None) -> DuckDBPyConnection:
    """Shared, since loading the extensions takes longer than most queries."""
    session = duckdb_with_iceberg()
    if s3_endpoint:
        import_extension("httpfs", con=session)
        session.load_extension("httpfs")
        session.execute(
            f"CREATE SECRET (TYPE s3, KEY_ID '{ACCESS_KEY}', SECRET '{SECRET_KEY}',"
            f" ENDPOINT '{s3_endpoint.removeprefix('http://')}',"
            f" REGION '{REGION}', URL_STYLE 'path', USE_SSL false)"
        )
    return session


def finish(process: subprocess.Popen[str]) -> subprocess.CompletedProcess[str]:
    try:
        stdout, stderr = process.communicate(timeout=COMMAND_SECONDS)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
