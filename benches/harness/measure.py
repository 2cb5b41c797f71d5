"""Time and peak memory. Memory is read from /proc, so the benchmarks need Linux."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# A child's peak memory starts at that of its parent, so a small launcher stands between.
LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as report:
    cpu_seconds = usage.ru_utime + usage.ru_stime
    print(time.perf_counter() - started, cpu_seconds, usage.ru_maxrss, file=report)
sys.exit(status and f"it ended with {os.waitstatus_to_exitcode(status)}")
"""


class BenchError(Exception):
    """A program failed, or engines disagree. No figure is reported."""


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    # The times of all the runs, where this is their median.
    times: tuple[float, ...] = ()


def median(runs: Sequence[Usage]) -> Usage:
    """The run of median time, with the highest peak of memory that any run reached."""
    middle = sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]
    peak = max(run.peak_bytes for run in runs)
    return replace(middle, peak_bytes=peak, times=tuple(run.seconds for run in runs))


def run_command(command: Sequence[str | Path], environment: Mapping[str, str]) -> tuple[Usage, str]:
    """Runs a program to its end, and returns what it used and what it printed."""
    with tempfile.NamedTemporaryFile("r") as report:
        done = subprocess.run(
            [sys.executable, "-S", "-c", LAUNCHER, report.name, *command],
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            raise BenchError(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
        seconds, cpu_seconds, peak_kib = report.read().split()
    return Usage(float(seconds), float(cpu_seconds), int(peak_kib) * 1024), done.stdout


def process_tree(pid: int) -> list[int]:
    """A live process and its descendants, such as the JVM under PySpark."""
    parents = {int(entry.name): _stat(entry)[1:2] for entry in Path("/proc").glob("[0-9]*")}
    tree = [pid]
    for member in tree:
        tree += [child for child, parent in parents.items() if parent == [str(member)]]
    return tree


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:  # The process has ended.
        return ""


def _stat(process: Path) -> list[str]:
    """The fields of /proc/PID/stat that follow the program's name."""
    return _read(process / "stat").rpartition(")")[2].split()


def cpu_seconds(pids: Sequence[int]) -> float:
    ticks = sum(int(field) for pid in pids for field in _stat(Path(f"/proc/{pid}"))[11:13])
    return ticks / os.sysconf("SC_CLK_TCK")


def peak_bytes(pids: Sequence[int]) -> int:
    lines = (line for pid in pids for line in _read(Path(f"/proc/{pid}/status")).splitlines())
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:"))


class Stopwatch:
    """Times blocks of work done by a process that is already running: this one, or a server."""

    def __init__(self, pid: int | None = None) -> None:
        self._pid = pid or os.getpid()
        self.laps: list[Usage] = []

    @contextmanager
    def lap(self) -> Iterator[None]:
        pids = process_tree(self._pid)
        cpu_before, started = cpu_seconds(pids), time.perf_counter()
        yield
        seconds = time.perf_counter() - started
        self.laps.append(Usage(seconds, cpu_seconds(pids) - cpu_before, peak_bytes(pids)))


def run_isolated(
    peer: Callable[Concatenate[Stopwatch, P], T], *args: P.args, **kwargs: P.kwargs
) -> tuple[list[Usage], T]:
    """Calls `peer(stopwatch, ...)` in a new interpreter, so that its memory is its own.

    Only the peer's laps count, which leaves out its imports, start and warm-up.
    """
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_stopwatch, peer, args, kwargs).result()


def _with_stopwatch(
    peer: Callable[..., T], args: Sequence[object], kwargs: Mapping[str, object]
) -> tuple[list[Usage], T]:
    stopwatch = Stopwatch()
    value = peer(stopwatch, *args, **kwargs)
    return stopwatch.laps, value
