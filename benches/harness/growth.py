"""One shape of input at two sizes, under caps that turn a runaway into a failure."""

import shlex
from collections.abc import Callable
from dataclasses import replace

from benches.harness.bench import Bench
from benches.harness.measure import Usage
from benches.harness.result import Result

CAPS = "ulimit -d 4000000; ulimit -t 120; ulimit -n 1024"  # 4 GB, 120 s of CPU time, 1,024 files
MOST_GROWTH = 13


def capped(bench: Bench) -> Bench:
    script = bench.folder() / "frazil"
    script.write_text(f'#!/bin/sh\n{CAPS}\nexec {shlex.quote(str(bench.binary))} "$@"\n')
    script.chmod(0o755)
    return replace(bench, binary=script)


def tenfold(result: Result, what: str, size: int, measure: Callable[[int], Usage]) -> Usage:
    """Measures `size` and ten times that, and gives the latter."""
    small, large = measure(size), measure(10 * size)
    result.add(f"{size:,} {what}", "Frazil", small)
    result.add(f"{10 * size:,} {what}", "Frazil", large)
    result.at_most(f"{what}, growth of the time", large.seconds / small.seconds, MOST_GROWTH)
    return large
