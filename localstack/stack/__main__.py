"""The commands behind localstack/up, localstack/down and the compose file."""

import argparse
import logging
import os
import shlex
import shutil
import sys
import tempfile
from dataclasses import astuple
from pathlib import Path

from . import deployment, functions, lakekeeper, services, superset, trino
from .deployment import Addresses
from .processes import Processes, StackError

ROOT = Path(__file__).resolve().parents[2]
DEMO = ROOT / "examples/demo.sql"
# A link to the folder of the running stack. That is outside the checkout, where a PostgreSQL
# that runs as another user can reach it.
STATE = ROOT / "localstack/.state"


def frazil() -> Path:
    return Path(os.environ["FRAZIL_BIN"]).resolve()


def up(options: argparse.Namespace) -> None:
    if STATE.exists():
        raise StackError("a stack is already up. Run localstack/down first.")
    STATE.unlink(missing_ok=True)
    processes = Processes(Path(tempfile.mkdtemp(prefix="frazil-stack-")))
    STATE.symlink_to(processes.folder)
    try:
        addresses = _start_frazil(processes, options.sql)
        if options.bi:
            _start_bi(processes, addresses)
    except BaseException:
        down(options)
        raise
    print(f"Up. Kafka is at {addresses.brokers}, and logs are in localstack/.state. Try:")
    print("  source localstack/.state/env && frazil status")


def _start_frazil(processes: Processes, sql: Path | None) -> Addresses:
    zips = functions.zips(frazil(), processes.folder)
    print("Starting SeaweedFS, PostgreSQL, the broker and the Lambda emulator")
    addresses = Addresses(
        s3=services.seaweedfs(processes),
        catalog=services.postgres(processes),
        brokers=services.broker(processes),
        lambdas=services.emulator(processes),
    )
    exports = [f"{name}={shlex.quote(text)}" for name, text in addresses.environment().items()]
    exports.append(f'PATH={shlex.quote(str(frazil().parent))}:"$PATH"')
    (processes.folder / "env").write_text("".join(f"export {line}\n" for line in exports))
    file = (sql or DEMO).resolve()
    print(f"Deploying {file.name}")
    deployment.create_bucket(addresses)
    deployment.deploy(frazil(), file, zips, addresses)
    command = [sys.executable, "-m", "stack", "trigger", file, *astuple(addresses)]
    processes.start("triggers", command, {**services.PYTHON_PATH, "FRAZIL_BIN": str(frazil())})
    if sql is None:
        processes.start("events", [frazil(), "demo", "--produce-to", addresses.brokers])
    return addresses


def _start_bi(processes: Processes, addresses: Addresses) -> None:
    print("Starting Trino and Superset, which takes some minutes")
    lake = addresses.environment()["FRAZIL_LAKE"]
    address = trino.start(processes, trino.postgres_catalog(addresses.catalog, addresses.s3, lake))
    print(f"Trino: http://{address}")
    dashboards(argparse.Namespace(superset=superset.start(processes), trino=address))


def dashboards(options: argparse.Namespace) -> None:
    for url in superset.import_dashboards(options.superset, options.trino):
        print(f"Superset (log in as {superset.USER}, password {superset.PASSWORD}): {url}")


def down(_: argparse.Namespace) -> None:
    if STATE.exists():
        Processes(STATE.resolve()).stop_all()
        shutil.rmtree(STATE.resolve())
    STATE.unlink(missing_ok=True)


def deploy(options: argparse.Namespace) -> None:
    addresses = Addresses(*options.addresses)
    deployment.create_bucket(addresses)
    lakekeeper.create_warehouse(addresses)
    zips = functions.zips(frazil(), Path(tempfile.mkdtemp()))
    deployment.deploy(frazil(), options.sql, zips, addresses)


def trigger(options: argparse.Namespace) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    deployment.trigger_forever(frazil(), options.sql, Addresses(*options.addresses))


def main() -> None:
    parser = argparse.ArgumentParser(prog="stack", description=__doc__)
    commands = parser.add_subparsers(required=True)
    parsers = {}
    for command in (up, down, deploy, trigger, dashboards):
        parsers[command.__name__] = commands.add_parser(command.__name__)
        parsers[command.__name__].set_defaults(command=command)
    parsers["up"].add_argument("--sql", type=Path)
    parsers["up"].add_argument("--bi", action="store_true")
    for name in ("deploy", "trigger"):
        parsers[name].add_argument("sql", type=Path)
        parsers[name].add_argument("addresses", nargs=4, help="Lambda, S3, brokers, catalog")
    parsers["dashboards"].add_argument("superset")
    parsers["dashboards"].add_argument("trino")
    options = parser.parse_args()
    try:
        options.command(options)
    except StackError as error:
        sys.exit(f"error: {error}")


main()
