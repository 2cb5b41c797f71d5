"""Generated input. Row `i` is a function of `i`, so a file is made once and kept."""

import hashlib
import os
from pathlib import Path

from benches.harness.bench import CACHE
from benches.harness.peers import duckdb_session, quoted

# One text column, written as it is.
AS_LINES = "FORMAT csv, HEADER false, QUOTE '', ESCAPE ''"


def generated(name: str, query: str, options: str = "FORMAT json") -> Path:
    """The file that DuckDB writes for a query, from the cache if it was made before."""
    digest = hashlib.sha256(f"{query}{options}".encode()).hexdigest()[:16]
    path = CACHE / "inputs" / f"{digest}-{name}"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"partial-{os.getpid()}-{name}")
        with duckdb_session() as session:
            session.execute(f"COPY ({query}) TO {quoted(partial)} ({options})")
        partial.rename(path)
    _read_into_page_cache(path)
    return path


def _read_into_page_cache(path: Path) -> None:
    """Spares the first engine a cost that the others would not pay."""
    with path.open("rb", buffering=0) as file:
        while file.read(1 << 22):
            pass


def random_below(limit: int, salt: str) -> str:
    """SQL for a number in [0, limit) that depends on the row number `i` and the salt alone."""
    return f"(hash(i::VARCHAR || '{salt}') % {limit})::BIGINT"


def one_of(choices: list[str], salt: str) -> str:
    return f"{choices}[1 + {random_below(len(choices), salt)}]"
