"""Runs Frazil and its peers on the same input and reports how they compare."""

import argparse
import os
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

from benches import workloads
from benches.harness import Bench, BenchError, Result, report
from benches.harness.bench import CACHE, PEERS, REPOSITORY


def parse_arguments(names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(names)} (default: all)")
    add("--scale", type=float, default=1.0, help="multiplies the size of the input (default: 1)")
    add("--repeat", type=int, default=3, help="timed runs, of which the median counts (default: 3)")
    add("--peers", default=",".join(PEERS), help="peers to run, or none (default: %(default)s)")
    add("--out", type=Path, default=REPOSITORY / "target/benches", help="folder for JSON and SVG")
    arguments = parser.parse_args()
    arguments.peers = frozenset(arguments.peers.split(",")) - {"none"}
    if unknown := sorted(set(arguments.workloads) - set(names)):
        parser.error(f"no workload is named {unknown[0]}; choose from {', '.join(names)}")
    if unknown := sorted(arguments.peers - set(PEERS)):
        parser.error(f"no peer is named {unknown[0]}; choose from {', '.join(PEERS)}")
    if arguments.scale <= 0 or arguments.repeat < 1:
        parser.error("--scale and --repeat must be positive")
    return arguments


def find_binary() -> Path:
    named = os.environ.get("FRAZIL_BIN", str(REPOSITORY / "target/release/frazil"))
    found = shutil.which(named)
    if found is None:
        sys.exit(f"{named} is not a program: run `cargo build --release`, or set FRAZIL_BIN")
    return Path(found).absolute()


def run_workload(name: str, binary: Path, arguments: argparse.Namespace) -> Result:
    # Scratch space is beside the cache because /tmp is often held in memory.
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{name}-", dir=CACHE) as scratch:
        bench = Bench(binary, Path(scratch), arguments.scale, arguments.repeat, arguments.peers)
        return workloads.load(name)(bench)


def main() -> int:
    names = workloads.names()
    arguments = parse_arguments(names)
    binary = find_binary()
    failed = []
    for name in arguments.workloads or names:
        print(f"running {name} at scale {arguments.scale:g}", file=sys.stderr)
        try:
            result = run_workload(name, binary, arguments)
        except Exception as error:  # One broken workload must not cost the figures of the rest.
            print(
                error if isinstance(error, BenchError) else traceback.format_exc(), file=sys.stderr
            )
            failed.append(name)
            continue
        print(report.as_text(result), flush=True)
        report.save(result, arguments.out, name, arguments.scale)
    print(f"figures and charts are in {arguments.out}", file=sys.stderr)
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
