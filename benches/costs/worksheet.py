"""The tables of docs/costs.md. Each follows a comment that names it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benches.costs import model, usage
from benches.costs.model import Bill, Estimate, Measurements, Workload

PAGE = Path(__file__).parents[2] / "docs/costs.md"
VOLUMES = {"1 GB": Workload(1), "100 GB": Workload(100), "10 TB": Workload(10_000, tables=10)}
MODES = ("wake", "pull", "push")
MSK_DELIVERY_GB, FIREHOSE_GB = 0.01, (0.045, 0.075)
NETWORKS = {
    "NAT": "Add, for NAT gateways",
    "endpoints": "or for VPC endpoints",
    "pollers": "or for provisioned pollers",
}


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount < 100 else f"${amount:,.0f}"


def number(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 100 else f"{float(f'{amount:.2g}'):g}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in [head, *rows]]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(head) - 1), *lines[1:]])


def items(bills: Sequence[Bill]) -> list[list[str]]:
    names = sorted(bills[0].dollars, key=lambda name: (not name.startswith("Lambda"), name))
    rows = [[name, *(dollars(bill.dollars[name]) for bill in bills)] for name in names]
    return [*rows, ["**Total**", *(f"**{dollars(bill.total())}**" for bill in bills)]]


def itemised(estimates: dict[str, Estimate]) -> str:
    networks = [estimate.network() for estimate in estimates.values()]
    rows = items([estimate.bill() for estimate in estimates.values()])
    for way, label in NETWORKS.items():
        if any(way in it for it in networks):
            rows.append([label, *(dollars(it[way]) if way in it else "" for it in networks)])
    return table(["A month", *estimates], rows)


def volumes(measured: Measurements) -> str:
    return itemised(
        {
            f"{name}, {mode}": Estimate(measured, replace(work, mode=mode))
            for name, work in VOLUMES.items()
            for mode in MODES[:2]
        }
    )


def peers(measured: Measurements) -> str:
    def cheapest_network(work: Workload) -> str:
        estimate = Estimate(measured, work)
        return dollars(estimate.bill().total() + min(estimate.network().values()))

    rows = []
    for kind, label in (("append", "appended"), ("keyed", "merged by key")):
        for mode in MODES:
            works = [replace(work, kind=kind, mode=mode) for work in VOLUMES.values()]
            cells = [
                f"{dollars(Estimate(measured, it).bill().total())} ({cheapest_network(it)})"
                for it in works
            ]
            rows.append([f"Frazil, {label}, {mode}", *cells])
    month = [work.gb_a_day * model.DAYS for work in VOLUMES.values()]
    rows.append(["MSK's delivery, append only", *(dollars(gb * MSK_DELIVERY_GB) for gb in month)])
    ranges = (" to ".join(dollars(gb * price) for price in FIREHOSE_GB) for gb in month)
    return table(
        ["A month", *(f"{name} a day" for name in VOLUMES)], [*rows, ["Firehose", *ranges]]
    )


def quiet(measured: Measurements) -> str:
    bills = {
        "One pipeline": model.idle_bill(measured),
        "150 tables": model.quiet_bill(measured, 1, 5),
        "150 tables, pulled every 5 min": model.quiet_bill(measured, 5, 5),
    }
    return table(["A month", *bills], items(list(bills.values())))


def targets(measured: Measurements) -> str:
    def total(volume: str, mode: str) -> float:
        return Estimate(measured, replace(VOLUMES[volume], mode=mode)).bill().total()

    bills = [
        ("One idle pipeline", model.idle_bill(measured).total(), 1),
        ("150 quiet tables", model.quiet_bill(measured, 1, 5).total(), 2),
        ("1 GB a day, merged by key", total("1 GB", "wake"), 3),
        ("100 GB a day, merged by key", total("100 GB", "wake"), 15),
        ("The same, pulled", total("100 GB", "pull"), 15),
        ("10 TB a day, merged by key, pulled", total("10 TB", "pull"), 900),
    ]
    rows = [
        [name, dollars(bill), f"under ${target}", "met" if bill < target else "**missed**"]
        for name, bill, target in bills
    ]
    return table(["A month", "Estimate", "Target", ""], rows)


def defaults(measured: Measurements) -> str:
    choices: dict[str, dict[str, Any]] = {
        "No other setting": {},
        "Window of 1 s": {"interval_seconds": 1},
        "Window of 10 s": {"interval_seconds": 10},
        "Window of 300 s": {"interval_seconds": 300},
        "Ingest with 512 MB": {"ingest_mb": 512},
        "Ingest with 1,769 MB": {"ingest_mb": 1769},
        "Compaction every minute": {"compact_minutes": 1},
        "Compaction every 15 minutes": {"compact_minutes": 15},
    }
    rows = []
    for label, choice in choices.items():
        works = [replace(work, **choice) for work in VOLUMES.values()]
        rows.append([label, *(dollars(Estimate(measured, it).bill().total()) for it in works)])
    return table(["Keyed, woken", *(f"{name} a day" for name in VOLUMES)], rows)


def thirty_terabytes(measured: Measurements) -> str:
    columns = []
    for tables in (1, 30, 100, 300):
        estimate = Estimate(measured, Workload(30_000, mode="pull", tables=tables))
        bill, ingest = estimate.bill(), estimate.ingest()
        takes, rewrites = estimate.compaction()[2], estimate.rewrites()
        keeps_up = takes <= 60 * estimate.compact_minutes
        columns.append(
            {
                "30 TB a day, pulled": f"{tables} table{'s' * (tables > 1)}",
                "`parallelism` of each pipeline": number(ingest.a_minute),
                "Ingest functions busy, on average": number(bill.busy["ingest"]),
                "Seconds to compact five minutes of one table": number(takes),
                "Seconds of packing and rewriting, over all functions": number(
                    model.run_seconds(rewrites, model.COMPACT_MB, rewrites.written_bytes)
                ),
                "Compaction keeps up": "yes" if keeps_up else "**no**",
                "Compact functions needed, on average": number(bill.busy["jobs"]),
                "Glue requests a second": number(bill.glue_requests / 60 / model.MINUTES),
                "Ingest, a day": dollars(bill.dollars["Lambda, ingest"] / model.DAYS),
                "Everything, a day": dollars(bill.total() / model.DAYS),
            }
        )
    head, *rows = ([name, *(column[name] for column in columns)] for name in columns[0])
    return table(head, rows)


def measurements(measured: Measurements) -> str:
    sizes = measured.sizes
    work = {
        "keyed small push": f"Push of {usage.SMALL} changes",
        "keyed full push": f"Push of {usage.FULL_BATCH:,} changes",
        "append full push": f"Push of {usage.FULL_BATCH:,} events",
        "keyed full wake": f"Wake for {usage.FULL_BATCH:,} changes",
        "sweep beside a trigger": "Sweep of a topic whose trigger is at work",
        "idle pull": "Pull that finds nothing",
        "keyed large pull": f"Pull of {sizes.large_pull:,} changes",
        "keyed small compaction": "Compaction after five small pushes",
        "small merge": "Compaction after fifteen",
        "pack": f"Pack of {usage.PACKED_FILES} files of {usage.FULL_BATCH:,} events",
        "merge of few": f"Merge of {usage.FEW_CHANGES:,} changes into {sizes.table_rows:,} rows",
        "merge of many": f"Merge of {sizes.many_changes:,} changes into the same",
        "spread merge": f"The same with {usage.SPREAD_MEMORY_MB} MB, and so shuffled and spread",
        "rewrite": "Rewrite of that table without its deleted rows",
        "idle pull of quiet tables": f"Pull of {usage.QUIET_TABLES} quiet topics",
        "first idle pull of quiet tables": "The same in a new process, or once an hour",
        "round over quiet tables": f"Asking which of {usage.QUIET_TABLES} quiet tables is due",
        "first round over quiet tables": "The same for the first time",
    }
    rows = []
    for name, label in work.items():
        it = measured.usage[name]
        counts = [it.invocations, it.s3_reads, it.s3_writes, it.glue_reads + it.glue_writes]
        figures = [*counts, it.cpu_seconds * 1000, measured.peak_mb[name]]
        rows.append([label, *map(number, figures)])
    head = ["Work", "Invocations", "S3 GET", "S3 PUT, LIST", "Glue", "CPU, ms", "Peak MB"]
    return table(head, rows)


TABLES = (targets, peers, volumes, quiet, defaults, thirty_terabytes, measurements)


def filled_in(page: str, measured: Measurements) -> str:
    page = re.sub(r"(?m)^Measured with .*$", f"Measured with {measured.setting}.", page)
    for make in TABLES:
        marker = f"<!-- {make.__name__} -->\n"
        page, found = re.subn(rf"{marker}(\|.*\n)*", f"{marker}{make(measured)}\n", page)
        if found != 1:
            raise ValueError(f"{PAGE.name} must have {marker.strip()} once")
    return page
