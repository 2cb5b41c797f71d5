"""Frazil's functions on an emulator of Lambda: their zips, and calls to them."""

import json
import os
import shlex
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from .processes import StackError
from .services import ACCESS_KEY, ACCOUNT, REGION, SECRET_KEY

BINARIES = {
    "ingest": "frazil-ingest-function",
    "api": "frazil-api-function",
    "compact": "frazil-compact-job",
    "refresh": "frazil-refresh-job",
}


def client(service: str, endpoint: str) -> Any:
    return boto3.Session(ACCESS_KEY, SECRET_KEY, region_name=REGION).client(
        service,
        endpoint_url=endpoint,
        config=Config(read_timeout=910, retries={"total_max_attempts": 1}),
    )


def zips(frazil: Path, scratch: Path) -> Path:
    """The folder FRAZIL_FUNCTIONS, or zips whose `bootstrap` runs the binaries beside `frazil`."""
    if packaged := os.environ.get("FRAZIL_FUNCTIONS"):
        return Path(packaged).resolve()
    for kind, name in BINARIES.items():
        binary = frazil.with_name(name)
        if not binary.exists():
            raise StackError(f"{binary} is missing. Run: cargo build --workspace")
        entry = zipfile.ZipInfo("bootstrap")
        entry.external_attr = 0o100755 << 16
        with zipfile.ZipFile(scratch / f"{kind}.zip", "w") as archive:
            archive.writestr(entry, f"#!/bin/sh\nexec {shlex.quote(str(binary))}\n")
    return scratch


def create(lambdas: Any, name: str, code: Mapping[str, str], variables: Mapping[str, str]) -> None:
    lambdas.create_function(
        FunctionName=name,
        Runtime="provided.al2023",
        Handler="bootstrap",
        Architectures=["arm64" if os.uname().machine in ("aarch64", "arm64") else "x86_64"],
        Role=f"arn:aws:iam::{ACCOUNT}:role/frazil",
        Code=code,
        Timeout=120,
        MemorySize=2048,
        Environment={"Variables": variables},
    )
    lambdas.get_waiter("function_active_v2").wait(FunctionName=name)


def invoke(lambdas: Any, function: str, event: bytes | Mapping[str, object]) -> str | None:
    """The function's error, or None for success."""
    payload = event if isinstance(event, bytes) else json.dumps(event).encode()
    try:
        reply = lambdas.invoke(FunctionName=function, Payload=payload)
        return str(reply["Payload"].read().decode()) if "FunctionError" in reply else None
    except (BotoCoreError, ClientError) as error:
        return str(error)
