"""As much of Lambda's runtime API as the real functions need, on loopback."""

import base64
import os
import queue
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benches.harness.lake import Lake
from benches.harness.measure import BenchError

TIMEOUT_SECONDS = 300
MEMORY_MB = 2048


class KafkaEvents:
    """Events of one partition, as Lambda's Kafka trigger sends them, at consecutive offsets."""

    def __init__(self, topic: str) -> None:
        self._template = (
            b'{"topic":"%s","partition":0,"offset":%%d,"timestamp":1767225600000,'
            b'"timestampType":"CREATE_TIME","headers":[],"value":"%%s"}' % topic.encode()
        )
        self._topic = topic.encode()
        self._next_offset = 0

    def next(self, values: Sequence[bytes]) -> bytes:
        numbered = enumerate(map(base64.b64encode, values), self._next_offset)
        records = b",".join(self._template % record for record in numbered)
        self._next_offset += len(values)
        return b'{"eventSource":"aws:kafka","records":{"%s-0":[%s]}}' % (self._topic, records)


class _RuntimeApi(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.events: queue.Queue[bytes | None] = queue.Queue()
        self.answers: queue.Queue[tuple[str, bytes]] = queue.Queue()


class _Handler(BaseHTTPRequestHandler):
    server: _RuntimeApi
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        event = self.server.events.get()
        if event is None:
            self.close_connection = True
            return
        self.send_response(HTTPStatus.OK)
        now_ms = time.time_ns() // 1_000_000
        self.send_header("Lambda-Runtime-Aws-Request-Id", f"request-{time.monotonic_ns()}")
        self.send_header("Lambda-Runtime-Deadline-Ms", str(now_ms + TIMEOUT_SECONDS * 1000))
        self.send_header("Lambda-Runtime-Invoked-Function-Arn", "bench")
        self.send_header("Content-Length", str(len(event)))
        self.end_headers()
        self.wfile.write(event)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(HTTPStatus.ACCEPTED)
        self.send_header("Content-Length", "0")
        self.end_headers()
        self.server.answers.put((self.path, body))

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not worth a line each."""


class Function:
    def __init__(self, api: _RuntimeApi, process: subprocess.Popen[bytes], log: Path) -> None:
        self._api, self._process, self._log = api, process, log
        self.pid = process.pid

    def invoke(self, event: bytes) -> bytes:
        """The function's answer. It must be a success, which follows the commit."""
        self._api.events.put(event)
        for _ in range(TIMEOUT_SECONDS):
            try:
                path, body = self._api.answers.get(timeout=1)
            except queue.Empty:
                if self._process.poll() is None:
                    continue
                break
            if path.endswith("/response"):
                return body
            raise BenchError(f"the function failed: {body.decode(errors='replace')}")
        raise BenchError(f"the function gave no answer:\n{self._log.read_text()[-2000:]}")


def ingest_function(lake: Lake, pipeline: str) -> AbstractContextManager[Function]:
    return function(lake, "frazil-ingest-function", FRAZIL_PIPELINE=pipeline)


@contextmanager
def function(lake: Lake, name: str, **settings: str) -> Iterator[Function]:
    """Starts a function that lies beside the `frazil` binary."""
    binary = lake.binary.with_name(name)
    if not os.access(binary, os.X_OK):
        raise BenchError(f"{binary} is missing: run `cargo build --release --workspace`")
    log = lake.root / "function.log"
    with _RuntimeApi() as api, log.open("wb") as output:
        threading.Thread(target=api.serve_forever, daemon=True).start()
        environment = lake.environment() | {
            **settings,
            "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{api.server_port}",
            "AWS_LAMBDA_FUNCTION_NAME": name,
            "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
            "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(MEMORY_MB),
        }
        with subprocess.Popen([binary], env=environment, stdout=output, stderr=output) as process:
            try:
                yield Function(api, process, log)
            finally:
                process.kill()
                api.events.put(None)
                api.shutdown()
