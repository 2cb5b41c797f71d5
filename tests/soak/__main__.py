"""Feeds two lakes from one broker while faults strike, then drains and checks both.

One lake is on SeaweedFS with a PostgreSQL catalog, and both servers are restarted. The other is a
folder, whose disk fills. The seed fixes the choices, but not how processes interleave.
"""

import argparse
import itertools
import os
import random
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from stack import services
from support import servers
from support.environment import isolate
from support.lake import Lake

from . import faults
from .workload import COMMANDS, Workload

# Of each command on each lake, so that they race.
COPIES = 2
Outages = Mapping[str, Callable[[], AbstractContextManager[None]]]


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    parser.add_argument("--full-disk", action="store_true", help="needs the right to mount")
    return parser.parse_args()


def set_up(resources: ExitStack, full_disk: bool) -> tuple[str, list[Lake], Outages]:
    folder = resources.enter_context(servers.scratch_folder())
    processes = faults.Restartable(folder)
    resources.callback(processes.stop_all)
    s3 = servers.seaweedfs(processes).s3
    postgres = servers.new_database(services.postgres(processes))
    disk = folder / "disk"
    disk.mkdir()
    outages = {
        "storage restarts": lambda: processes.outage("seaweedfs"),
        "catalog restarts": lambda: processes.outage("postgres"),
    }
    if full_disk:
        resources.enter_context(faults.small_disk(disk))
        outages["full disks"] = lambda: faults.full(disk)
    lakes = [
        Lake(folder, f"s3://{servers.BUCKET}/soak", postgres, s3),
        Lake(folder, f"{disk}/lake"),
    ]
    return services.broker(processes), lakes, outages


def soak(
    workload: Workload, lakes: list[Lake], outages: Outages, seconds: float, seed: int, log: Path
) -> faults.Tally:
    stop, tally, chance = threading.Event(), faults.Tally(), random.Random(seed)

    def produce() -> None:
        while not stop.wait(0.1):
            workload.produce_round()

    def disturb() -> None:
        for name in itertools.cycle(outages):
            if stop.wait(chance.uniform(0.5, 1.5) * min(seconds / 12, 20)):
                return
            with outages[name]():
                stop.wait(chance.uniform(1, 6))
            tally.add(name)

    runs = list(itertools.product(lakes, COMMANDS * COPIES))
    with ThreadPoolExecutor(len(runs) + 2) as pool:
        tasks = [pool.submit(produce), pool.submit(disturb)]
        for number, (lake, command) in enumerate(runs):
            own_chance = random.Random(f"{seed}/{number}")
            tasks.append(
                pool.submit(faults.keep_running, lake, command, own_chance, stop, tally, log)
            )
        try:
            wait(tasks, seconds, FIRST_EXCEPTION)
        finally:
            stop.set()
    for task in tasks:
        task.result()
    return tally


def main() -> int:
    chosen = options()
    isolate(os.environ)
    log = Path(tempfile.mkdtemp(prefix="frazil-soak-")) / "failed-runs.log"
    print(f"seed {chosen.seed}, {chosen.minutes:g} minutes; failed runs go to {log}", flush=True)
    with ExitStack() as resources:
        broker, lakes, outages = set_up(resources, chosen.full_disk)
        workload = Workload(broker, random.Random(chosen.seed))
        for lake in lakes:
            workload.define(lake)
        tally = soak(workload, lakes, outages, chosen.minutes * 60, chosen.seed, log)
        print(f"records: {workload.records}")
        for what, count in sorted(tally.counts.items()):
            print(f"{what}: {count}", flush=True)

        # With the faults over, one run of each command must succeed and leave nothing behind.
        wanted = [*outages, "runs killed", *([faults.CLEANED] if chosen.minutes >= 5 else [])]
        problems = [f"too short: no {what}" for what in wanted if not tally.counts[what]]
        for lake in lakes:
            for command in COMMANDS:
                lake.run(*command)
            problems += [f"{lake.location}: {found}" for found in workload.violations(lake)]
    print("\n".join(problems) or "no violation")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
