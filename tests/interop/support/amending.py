"""What tests of rewinds, rebuilds and erasures share."""

import base64
import io
import json
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import fastavro
import pyarrow.parquet

from .lake import Lake, Row


def now() -> str:
    """A time that lies strictly between what came before the call and what comes after."""
    time.sleep(0.01)
    text = datetime.now(UTC).isoformat()
    time.sleep(0.01)
    return text


def values(rows: list[Row], *columns: str) -> list[tuple[object, ...]]:
    return sorted((tuple(row[name] for name in columns) for row in rows), key=repr)


@contextmanager
def repeating(step: Callable[[], None], seconds: float = 0.1) -> Iterator[None]:
    done = threading.Event()

    def run() -> None:
        while not done.wait(seconds):
            step()

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Copy:
    """A consumer's own table, which it empties when it is told to begin again."""

    def __init__(self, lake: Lake, table: str, key: str) -> None:
        self._lake, self._table, self._key = lake, table, key
        self._changes: dict[object, Row] = {}
        self.restarts = 0

    def rows(self) -> list[Row]:
        command = ("changes", self._table, "--consumer", "copy", "--format", "jsonl")
        result = self._lake.attempt(*command)
        if result.returncode != 0:
            assert f"frazil consumers reset {self._table} copy" in result.stderr, result.stderr
            self._lake.run("consumers", "reset", self._table, "copy")
            self._changes, self.restarts = {}, self.restarts + 1
            return self.rows()
        changes = [json.loads(line) for line in result.stdout.splitlines()]
        for change in sorted(changes, key=lambda change: change.get("_version", 0)):
            self._changes[change[self._key]] = change
        return [change for change in self._changes.values() if change["_op"] != "delete"]


def traces(lake: Lake, value: str) -> list[str]:
    """The files of a folder lake that hold the value, once they are decoded."""
    files = (path for path in Path(lake.location).rglob("*") if path.is_file())
    return [str(path) for path in files if value in _decoded(path)]


def _decoded(path: Path) -> str:
    content = path.read_bytes()
    if path.suffix == ".parquet":
        file = pyarrow.parquet.ParquetFile(path)
        return repr((file.read().to_pylist(), file.metadata.to_dict()))
    if path.suffix == ".avro":
        return repr(list(fastavro.reader(io.BytesIO(content))))
    text = content.decode(errors="replace")
    if "dead-letters" in path.parts and content:
        parts = (
            letter[part] for letter in json.loads(text)["letters"] for part in ("key", "value")
        )
        text += repr([base64.b64decode(part) for part in parts if part])
    return text
