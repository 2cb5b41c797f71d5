"""The servers of the native stack. Each starts on free loopback ports and returns its address."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import requests

from .processes import TOOLS, Processes, StackError, free_port, listens, run

ACCOUNT = "000000000000"
ACCESS_KEY = "test"
SECRET_KEY = "test"
REGION = "us-east-1"
AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_REGION": REGION,
    "AWS_DEFAULT_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
}
PYTHON_PATH = {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}


def answers(url: str) -> bool:
    try:
        return requests.get(url, timeout=10).status_code < 500
    except requests.RequestException:
        return False


def seaweedfs(processes: Processes, catalog_port: int = 0) -> str:
    data = processes.folder / "seaweedfs"
    data.mkdir()
    keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    actions = ["Admin", "Read", "Write", "List"]
    identities = {"identities": [{"name": "frazil", "credentials": keys, "actions": actions}]}
    (data / "identities.json").write_text(json.dumps(identities))
    port = free_port()
    others = ["master.port", "volume.port", "filer.port"]
    others += [f"{name}.grpc" for name in [*others, "s3.port"]]
    command = [
        TOOLS / "conda/bin/weed",
        "server",
        f"-dir={data}",
        *["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"],
        *["-master.volumeSizeLimitMB=256", "-volume.max=200", "-filer", "-s3"],
        *[
            f"-s3.port={port}",
            f"-s3.port.iceberg={catalog_port}",
            f"-s3.config={data}/identities.json",
        ],
        *[f"-{name}={free_port()}" for name in others],
    ]
    url = f"http://127.0.0.1:{port}"
    processes.start("seaweedfs", command, ready=lambda: answers(url))
    return url


def postgres(processes: Processes, options: Sequence[str] = ()) -> str:
    data = processes.folder / "postgres"
    data.mkdir()
    as_user = []
    if os.geteuid() == 0:
        # PostgreSQL refuses to run as root.
        processes.folder.chmod(0o711)
        shutil.chown(data, "nobody")
        as_user = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"]
    programs = postgres_programs()
    run([*as_user, programs / "initdb", data, "--username=frazil", "--auth=trust", "--no-sync"])
    port = free_port()
    command = [*as_user, programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""]
    processes.start("postgres", [*command, *options], ready=lambda: listens(port))
    return f"postgres://frazil@127.0.0.1:{port}/postgres"


def postgres_programs() -> Path:
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    if not found:
        raise StackError("PostgreSQL is not installed: initdb is not on the PATH")
    return Path(found).resolve().parent


def broker(processes: Processes) -> str:
    port = free_port()
    command = [Path(sys.executable).with_name("noida-db"), "start", "--only", "kafka"]
    options = [
        "--host",
        "127.0.0.1",
        "--kafka-port",
        port,
        "--data-dir",
        processes.folder / "kafka",
    ]
    processes.start("broker", [*command, *options], ready=lambda: listens(port))
    return f"127.0.0.1:{port}"


def emulator(processes: Processes) -> str:
    """ministack, with the additions of emulator.py. Calls are recorded in calls.jsonl."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    environment = {
        **AWS_ENVIRONMENT,
        **PYTHON_PATH,
        "AWS_ENDPOINT_URL": url,
        "GATEWAY_PORT": str(port),
        "LAMBDA_EXECUTOR": "local",
        "MINISTACK_HOST": "127.0.0.1",
        "SFTP_ENABLED": "0",
        "IOT_MTLS_ENABLED": "0",
        "TMPDIR": str(processes.folder),
    }
    command = [sys.executable, "-m", "stack.emulator", port, processes.folder / "calls.jsonl"]
    processes.start("emulator", command, environment, lambda: answers(f"{url}/_ministack/health"))
    return url
