"""A folder lake, driven through the `frazil` binary as a user drives it."""

import json
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from benches.harness.agreement import Rows
from benches.harness.measure import BenchError, Usage, run_command


@dataclass(frozen=True)
class Lake:
    binary: Path
    root: Path

    def environment(self) -> dict[str, str]:
        """Points a process at this lake alone, whatever the caller has configured."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("FRAZIL_", "AWS_"))}
        return inherited | {
            "FRAZIL_LAKE": str(self.root),
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
            "AWS_ACCESS_KEY_ID": "unused",
            "AWS_SECRET_ACCESS_KEY": "unused",
            "AWS_REGION": "us-east-1",
        }

    def run(self, *arguments: str | Path) -> Usage:
        """Runs `frazil ARGUMENTS`. The time includes starting the process."""
        return run_command([self.binary, *arguments], self.environment())[0]

    def apply(self, definitions: str) -> None:
        script = self.root / "definitions.sql"
        script.write_text(definitions, encoding="utf-8")
        self.run("apply", script)

    def query(self, sql: str) -> tuple[Usage, Rows]:
        command: list[str | Path] = [self.binary, "sql", sql, "--format", "jsonl"]
        usage, output = run_command(command, self.environment())
        rows = (json.loads(line, parse_float=Decimal) for line in output.splitlines())
        return usage, [tuple(row.values()) for row in rows]

    def metadata_location(self, table: str) -> str:
        """The current metadata file of `namespace.table`, by which any engine opens it."""
        with closing(sqlite3.connect(self.root / "catalog.db")) as catalog:
            found = catalog.execute(
                "SELECT metadata_location FROM iceberg_tables"
                " WHERE table_namespace || '.' || table_name = ?",
                [table],
            ).fetchone()
        if found is None:
            raise BenchError(f"the lake has no table {table}")
        return str(found[0])

    def snapshot(self, table: str) -> dict[str, Any]:
        """The current snapshot of a table, as its metadata file has it."""
        metadata = json.loads(local_path(self.metadata_location(table)).read_bytes())
        current = metadata["current-snapshot-id"]
        return dict(next(s for s in metadata["snapshots"] if s["snapshot-id"] == current))


def local_path(location: str) -> Path:
    return Path(location.removeprefix("file://").removeprefix("file:"))
