"""Searches every file of a folder lake for a text, also where the file is compressed."""

import gzip
from pathlib import Path

import fastavro
import pyarrow.parquet as pq

from .lake import Lake


def files_with(lake: Lake, *texts: str) -> dict[str, list[Path]]:
    """Nothing may write to the lake meanwhile."""
    contents = {path: _unpacked(path) for path in Path(lake.location).rglob("*") if path.is_file()}
    return {
        text: [path for path, content in contents.items() if text.encode() in content]
        for text in texts
    }


def _unpacked(path: Path) -> bytes:
    raw = path.read_bytes()
    if raw.startswith(b"PAR1") and raw.endswith(b"PAR1"):
        return raw + repr(pq.ParquetFile(path).read().to_pydict()).encode()
    if raw.startswith(b"Obj\x01"):
        with path.open("rb") as file:
            return raw + repr(list(fastavro.reader(file))).encode()
    return gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
