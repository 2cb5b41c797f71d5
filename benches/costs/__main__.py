"""Estimates what a workload costs on AWS, or measures the functions and rewrites docs/costs.md."""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from benches.costs import worksheet
from benches.costs.model import Estimate, Measurements, Workload
from benches.costs.usage import FULL_SIZES, MEASURED, QUICK_SIZES

CHOICES = {"kind": ["keyed", "append"], "mode": worksheet.MODES}


def positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError("must be a number above 0")
    return float(text)


def estimate(options: argparse.Namespace) -> None:
    work = Workload(**{it.name: getattr(options, it.name) for it in fields(Workload)})
    estimated = Estimate(Measurements.load(), work)
    print(worksheet.itemised({f"{work.gb_a_day:g} GB a day": estimated}))
    if (seconds := estimated.compaction()[2]) > 60 * estimated.compact_minutes:
        print(f"\nCompaction would fall behind: each run takes {seconds:,.0f} s.")


def measure(options: argparse.Namespace) -> None:
    # Imported here, so that an estimate needs nothing but Python.
    from benches.costs.measure import measure as run_everything
    from benches.costs.rig import Rig
    from stack.processes import Processes

    with tempfile.TemporaryDirectory(prefix="frazil-costs-") as folder:
        processes = Processes(Path(folder))
        try:
            rig = Rig(Path(os.environ["FRAZIL_BIN"]).resolve(), processes)
            measured = run_everything(rig, QUICK_SIZES if options.quick else FULL_SIZES)
        finally:
            processes.stop_all()
    MEASURED.write_text(json.dumps(measured, indent=1) + "\n")
    page(options)


def page(_: argparse.Namespace) -> None:
    worksheet.PAGE.write_text(worksheet.filled_in(worksheet.PAGE.read_text(), Measurements.load()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/costs", description=__doc__)
    commands = parser.add_subparsers(required=True)

    def add(command: Callable[[argparse.Namespace], None], text: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(command.__name__, help=text)
        subparser.set_defaults(command=command)
        return subparser

    add(page, "rewrite the page from the stored measurements")
    subparser = add(measure, "run the functions on the emulator, then rewrite the page")
    subparser.add_argument("--quick", action="store_true", help="with about a fifth of the rows")
    subparser = add(estimate, "price one workload")
    subparser.add_argument("gb_a_day", type=positive, help="uncompressed records")
    for setting in fields(Workload)[1:]:
        subparser.add_argument(
            f"--{setting.name.replace('_', '-')}",
            type=str if setting.name in CHOICES else positive,
            choices=CHOICES.get(setting.name),
            default=setting.default,
            help="default: %(default)s",
        )
    options = parser.parse_args()
    options.command(options)


main()
