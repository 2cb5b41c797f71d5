"""Clickstream JSON into PyIceberg, parsed by PyArrow on every core."""

from pathlib import Path

import pyarrow
import pyarrow.json
from pyiceberg.table import Table

from benches.harness import clicks
from benches.harness.peers import TABLE_PROPERTIES, pyiceberg_catalog

ARROW_TYPES = {
    "STRING": pyarrow.string(),
    "BIGINT": pyarrow.int64(),
    "INT": pyarrow.int32(),
    "DOUBLE": pyarrow.float64(),
    "TIMESTAMP": pyarrow.timestamp("us"),
}
SCHEMA = pyarrow.schema({name: ARROW_TYPES[kind] for name, kind in clicks.COLUMNS.items()})


def create_table(folder: Path) -> Table:
    return pyiceberg_catalog(folder).create_table(clicks.TABLE, SCHEMA, properties=TABLE_PROPERTIES)


def append(table: Table, lines: Path | bytes) -> None:
    source = pyarrow.BufferReader(lines) if isinstance(lines, bytes) else lines
    options = pyarrow.json.ParseOptions(explicit_schema=SCHEMA)
    table.append(pyarrow.json.read_json(source, parse_options=options))
