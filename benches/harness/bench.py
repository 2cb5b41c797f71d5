"""The settings and the scratch space of one run of one workload."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benches.harness.lake import Lake
from benches.harness.measure import Usage, median
from stack.processes import Processes

REPOSITORY = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "frazil/benches"
PEERS = ("pyiceberg", "duckdb", "spark", "trino")


@dataclass(frozen=True)
class Bench:
    binary: Path
    scratch: Path
    scale: float
    repeat: int
    peers: frozenset[str]

    def scaled(self, count: int, at_least: int = 1) -> int:
        return max(at_least, round(count * self.scale))

    def folder(self) -> Path:
        """A new empty folder, removed when the workload ends."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def lake(self, definitions: str) -> Lake:
        """A new folder lake with these definitions applied."""
        lake = Lake(self.binary, self.folder())
        lake.apply(definitions)
        return lake

    @contextmanager
    def servers(self) -> Iterator[Processes]:
        """Where servers are started, so that they end with the block."""
        processes = Processes(self.folder())
        try:
            yield processes
        finally:
            processes.stop_all()

    def repeated(self, run: Callable[[], Usage]) -> Usage:
        """The median of the timed runs."""
        return median([run() for _ in range(self.repeat)])

    def restorer(self, lake: Lake) -> Callable[[], None]:
        """A function that puts the lake back as it is now."""
        saved = shutil.copytree(lake.root, self.folder() / "saved", copy_function=_link_or_copy)

        def restore() -> None:
            shutil.rmtree(lake.root)
            shutil.copytree(saved, lake.root, copy_function=_link_or_copy)
            os.sync()

        return restore

    def repeated_on(self, lake: Lake, *arguments: str) -> Usage:
        """The median of a command that changes the lake, which is put back before each run."""
        restore = self.restorer(lake)

        def run() -> Usage:
            restore()
            return lake.run(*arguments)

        return self.repeated(run)


def _link_or_copy(source: str, target: str) -> None:
    """Data files never change, so copies of a lake can share them."""
    if source.endswith(".parquet"):
        os.link(source, target)
    else:
        shutil.copy2(source, target)
