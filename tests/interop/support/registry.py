"""A stand-in for Confluent's and Glue's schema registries, which keeps schemas as they are sent."""

import json
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

Json = dict[str, Any]


class Registry(ThreadingHTTPServer):
    """A schema's id is its place in `schemas`, from 1. That is also its version and its UUID."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas: list[Json] = []
        self.is_down = False

    def register(self, schema: Json) -> int:
        if schema not in self.schemas:
            self.schemas.append(schema)
        return self.schemas.index(schema) + 1

    def answer(self, path: list[str], body: Json) -> tuple[int, Json]:
        match path:
            case _ if self.is_down:
                return 503, {}
            case [""]:
                schema = self.schemas[uuid.UUID(body["SchemaVersionId"]).int - 1]
                language = schema.get("schemaType", "AVRO")
                return 200, {"SchemaDefinition": schema["schema"], "DataFormat": language}
            case ["subjects", *_] if body:
                number = self.register(body)
            case ["schemas", "ids", digits] | ["subjects", _, "versions", digits]:
                number = int(digits)
            case ["schemas", "guids", guid]:
                number = uuid.UUID(guid).int
            case _:
                return 404, {"error_code": 404, "message": "not found"}
        names = {"id": number, "version": number, "guid": str(uuid.UUID(int=number))}
        return 200, self.schemas[number - 1] | names


class _Handler(BaseHTTPRequestHandler):
    server: Registry

    def respond(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        path = [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
        status, answer = self.server.answer(path, body)
        content = json.dumps(answer).encode()
        self.send_response_only(status)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = respond


@contextmanager
def running_registry() -> Iterator[Registry]:
    with Registry() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
