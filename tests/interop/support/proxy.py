"""Stands before a REST catalog as a gateway does, and can lose its answers to commits."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests


class Gateway(ThreadingHTTPServer):
    def __init__(self, upstream: str) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream = upstream
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers_to_lose = 0


class _Relay(BaseHTTPRequestHandler):
    server: Gateway

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        answer = requests.request(self.command, self.server.upstream + self.path, data=body)
        status, content = answer.status_code, answer.content
        if answer.ok and b"add-snapshot" in body and self.server.answers_to_lose > 0:
            self.server.answers_to_lose -= 1
            status, content = 504, b"<h1>Gateway Timeout</h1>"
        self.send_response_only(status)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = relay


@contextmanager
def gateway(upstream: str) -> Iterator[Gateway]:
    with Gateway(upstream) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
