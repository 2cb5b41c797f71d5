"""What a real connector sent, with what its database held at the end."""

import json
import lzma
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from benches.harness.peers import duckdb_with_iceberg, iceberg_scan

from . import cells
from .cells import Kind
from .changes import FOLDER, Message
from .lake import Lake, Row

Record = dict[str, Any]
"""`topic`, `key`, `value` and `headers`, as the texts that Kafka would hold."""


@dataclass(frozen=True)
class SourceTable:
    """A table as its database prints it. `key` orders its rows."""

    kinds: dict[str, Kind]
    rows: list[Row]
    key: list[str]
    declarations: dict[str, str] = field(default_factory=dict)
    """What Frazil must be told of each column when records have no schema."""

    def declarable(self) -> "SourceTable":
        """Without the columns whose type Frazil's SQL cannot spell."""
        kinds = {name: self.kinds[name] for name in self.declarations or self.kinds}
        return replace(self, kinds=kinds)

    def differences(self, found: list[Row]) -> list[str]:
        ours = self._in_order([cells.of_reader(self.kinds, row) for row in found])
        theirs = self._in_order([cells.of_database(self.kinds, row) for row in self.rows])
        keys = [[self._key(row) for row in rows] for rows in (ours, theirs)]
        if keys[0] != keys[1]:
            return [f"the rows are {keys[0]}, and the database's {keys[1]}"]
        return [
            f"{name} of {self._key(row)} is {row[name]!r:.200}, not {expected[name]!r:.200}"
            for row, expected in zip(ours, theirs, strict=True)
            for name in self.kinds
            if row[name] != expected[name]
        ]

    def assert_mirrored(self, lake: Lake, table: str) -> None:
        """By two readers that share no code with Frazil."""
        iceberg = lake.table(table)
        with duckdb_with_iceberg() as session:
            scan = session.execute(f"FROM {iceberg_scan(iceberg.metadata_location)}")
            readers = {"PyIceberg": iceberg.scan().to_arrow(), "DuckDB": scan.to_arrow_table()}
        for reader, found in readers.items():
            checked = self._for_pyiceberg() if reader == "PyIceberg" else self
            wrong = checked.differences(cells.rows_of(found))
            assert not wrong, f"{reader} finds in {table}:\n" + "\n".join(wrong[:40])

    def _for_pyiceberg(self) -> "SourceTable":
        """It reads a NULL list of structs as an empty one."""

        def is_readable(kind: Kind) -> bool:
            return not (isinstance(kind, list) and isinstance(kind[0], dict))

        return replace(self, kinds={n: kind for n, kind in self.kinds.items() if is_readable(kind)})

    def _key(self, row: Row) -> list[object]:
        return [row[name] for name in self.key]

    def _in_order(self, rows: list[Row]) -> list[Row]:
        return sorted(rows, key=lambda row: repr(self._key(row)))


@dataclass(frozen=True)
class Recording:
    records: list[Record]
    tables: Mapping[str, SourceTable]

    @staticmethod
    def load(name: str) -> "Recording":
        stored = json.loads(lzma.decompress(_path(name).read_bytes()))
        tables = {table: SourceTable(**parts) for table, parts in stored["tables"].items()}
        return Recording(stored["records"], tables)

    def save(self, name: str) -> None:
        _path(name).write_bytes(lzma.compress(json.dumps(asdict(self), indent=1).encode()))

    def messages(self, table: str) -> list[Message]:
        return [
            Message(record["key"], record["value"], record["headers"])
            for record in self.records
            if record["topic"].endswith(f".{table}")
        ]


def _path(name: str) -> Path:
    return FOLDER / f"{name}.json.xz"


def without_schemas(message: Message) -> Message:
    """As with `schemas.enable=false`, where the converter writes the same payload alone."""

    def payload(text: str) -> str:
        _, end = json.JSONDecoder().raw_decode(text, len('{"schema":'))
        return text[end:].removeprefix(',"payload":').removesuffix("}")

    key, value = (text and payload(text) for text in (message.key, message.value))
    return Message(key, value, {name: payload(text) for name, text in message.headers.items()})
