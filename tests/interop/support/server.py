"""`frazil serve` on a free loopback port."""

import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

from stack.processes import free_port, listens, wait_until

from .lake import Lake, Row, binary

TOKEN = "token-of-this-test"
SECONDS = 120


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    url: str
    log: Path

    def request(self, method: str, path: str, **options: Any) -> requests.Response:
        """With the token, unless `headers` overrides it."""
        headers = {"Authorization": f"Bearer {TOKEN}", **options.pop("headers", {})}
        return requests.request(
            method, self.url + path, headers=headers, timeout=SECONDS, **options
        )

    def get(self, path: str, **parameters: object) -> Any:
        reply = self.request("GET", path, params=parameters)
        assert reply.ok, reply.text
        return reply.json()

    def attempt(self, sql: str) -> requests.Response:
        return self.request("POST", "/v1/sql", json={"sql": sql})

    def sql(self, sql: str) -> list[Row]:
        """The rows of the last statement."""
        reply = self.attempt(sql)
        assert reply.ok, reply.text
        return list(reply.json()["results"][-1]["rows"])

    def pipeline(self, name: str) -> Row:
        pipelines: list[Row] = self.get("/v1/pipelines")["pipelines"]
        return next(pipeline for pipeline in pipelines if pipeline["name"] == name)


@contextmanager
def serving(lake: Lake, *options: str) -> Iterator[Server]:
    port, log = free_port(), lake.folder / f"serve-{uuid.uuid4().hex[:8]}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [binary(), "serve", "--listen", f"127.0.0.1:{port}", *options],
            cwd=lake.folder,
            env={**lake.environment(), "FRAZIL_TOKEN": TOKEN},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        wait_until("the server", lambda: process.poll() is not None or listens(port))
        assert process.poll() is None, log.read_text()
        yield Server(process, f"http://127.0.0.1:{port}", log)
    finally:
        process.kill()
        process.wait()
    assert "panicked" not in log.read_text(), log.read_text()
