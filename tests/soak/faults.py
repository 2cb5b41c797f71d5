"""What goes wrong during the soak."""

import contextlib
import random
import re
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from stack.processes import Processes, run
from support.lake import Lake, finish

DISK_SIZE = "4g"
KILL_CHANCE = 0.4
CLEANED = "files deleted by cleanup"


class Tally:
    """Counts across threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.counts: Counter[str] = Counter()

    def add(self, what: str, count: int = 1) -> None:
        with self._lock:
            self.counts[what] += count


class Restartable(Processes):
    """Remembers how each server was started."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._starts: dict[str, Callable[[], None]] = {}

    def start(
        self,
        name: str,
        command: Sequence[object],
        environment: Mapping[str, str] | None = None,
        ready: Callable[[], object] = lambda: True,
    ) -> None:
        self._starts[name] = lambda: Processes.start(self, name, command, environment, ready)
        self._starts[name]()

    @contextlib.contextmanager
    def outage(self, name: str) -> Iterator[None]:
        self.stop(name)
        yield
        self._starts[name]()


@contextlib.contextmanager
def small_disk(folder: Path) -> Iterator[None]:
    run(["mount", "-t", "tmpfs", "-o", f"size={DISK_SIZE}", "tmpfs", folder])
    try:
        yield
    finally:
        run(["umount", "--lazy", folder])


@contextlib.contextmanager
def full(disk: Path) -> Iterator[None]:
    """Fills a disk from `small_disk`, and no other."""
    assert disk.is_mount()
    # Shrunk first, so that filling it takes little memory.
    run(["mount", "-o", f"remount,size={shutil.disk_usage(disk).used + (128 << 20)}", disk])
    ballast = disk / "ballast"
    with contextlib.suppress(OSError), ballast.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    yield
    ballast.unlink()
    run(["mount", "-o", f"remount,size={DISK_SIZE}", disk])


def keep_running(
    lake: Lake,
    command: Sequence[str],
    chance: random.Random,
    stop: threading.Event,
    tally: Tally,
    log: Path,
) -> None:
    """Repeats a command, and kills some runs at a random point. Runs may fail, but not crash."""
    usual_seconds = 1.0
    # Each forced compaction copies the tables, and the copies stay for the grace period.
    longest_pause = 5 if "--force" in command else 1
    while not stop.wait(chance.uniform(0, longest_pause)):
        started = time.monotonic()
        process = lake.start(*command)
        if chance.random() < KILL_CHANCE:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=chance.uniform(0, usual_seconds))
            process.kill()
        result = finish(process)
        if result.returncode == -signal.SIGKILL:
            tally.add("runs killed")
        elif result.returncode == 0:
            usual_seconds = time.monotonic() - started
            tally.add("runs that succeeded")
            deleted = re.findall(r"deleted ([\d,]+) unreachable", result.stdout)
            tally.add(CLEANED, sum(int(count.replace(",", "")) for count in deleted))
        else:
            assert result.returncode > 0, result
            assert "panicked" not in result.stderr, result
            tally.add("runs that failed")
            with log.open("a") as file:
                file.write(f"{lake.location} {' '.join(command)}: {result.stderr[-600:]}\n")
