"""Stands before a broker that has no security, and adds TLS, client certificates and SASL."""

import base64
import contextlib
import hashlib
import hmac
import socket
import socketserver
import ssl
import struct
import threading
import uuid
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from stack.processes import run
from stack.services import ACCESS_KEY, REGION, SECRET_KEY

USER = "ingest"
PASSWORD = "hunter2 =,é"
FETCH, METADATA, FIND_COORDINATOR, HANDSHAKE, VERSIONS, AUTHENTICATE = 1, 3, 10, 17, 18, 36
UNSUPPORTED_MECHANISM, AUTHENTICATION_FAILED = 33, 58
# Is sent the client's messages and yields challenges. It returns the last one, or None to refuse.
Exchange = Generator[bytes, bytes, bytes | None]


@dataclass(frozen=True)
class Certificate:
    """Signed by itself, so it is also its own authority."""

    file: Path
    key: Path

    @staticmethod
    def make(folder: Path, name: str = "IP:127.0.0.1") -> "Certificate":
        stem = uuid.uuid4().hex
        made = Certificate(folder / f"{stem}.pem", folder / f"{stem}.key")
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        names = ["-subj", f"/CN={stem}", "-addext", f"subjectAltName={name}"]
        run(["openssl", "req", "-x509", *key, *names, "-keyout", made.key, "-out", made.file])
        return made

    def server(self, client: "Certificate | None" = None) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.file, self.key)
        if client:
            context.load_verify_locations(client.file)
            context.verify_mode = ssl.CERT_REQUIRED
        return context


def _plain() -> Exchange:
    message = yield b""
    return b"" if message.decode().split("\0")[1:] == [USER, PASSWORD] else None


def _scram(digest: str) -> Exchange:
    """RFC 5802."""
    first = (yield b"").decode().split(",", 2)[2]
    said = dict(part.split("=", 1) for part in first.split(","))
    salt, rounds, nonce = b"salt", 4096, said["r"] + uuid.uuid4().hex
    challenge = f"r={nonce},s={base64.b64encode(salt).decode()},i={rounds}"
    final, _, proof = (yield challenge.encode()).decode().rpartition(",p=")

    transcript = f"{first},{challenge},{final}".encode()
    salted = hashlib.pbkdf2_hmac(digest, PASSWORD.encode(), salt, rounds)
    key = hmac.digest(salted, b"Client Key", digest)
    signature = hmac.digest(hashlib.new(digest, key).digest(), transcript, digest)
    expected = bytes(a ^ b for a, b in zip(key, signature, strict=True))
    if said["n"] != USER or base64.b64decode(proof) != expected:
        return None
    server_key = hmac.digest(salted, b"Server Key", digest)
    return b"v=" + base64.b64encode(hmac.digest(server_key, transcript, digest))


def _msk_iam() -> Exchange:
    """The token is a presigned URL, which botocore signs again."""
    token = (yield b"").decode().partition("auth=Bearer ")[2].rstrip("\x01")
    url = base64.urlsafe_b64decode(token + "==").decode()
    query = dict(parse_qsl(urlsplit(url).query))
    signed = {k: v for k, v in query.items() if k not in ("X-Amz-Signature", "User-Agent")}
    request = AWSRequest("GET", f"https://kafka.{REGION}.amazonaws.com/", params=signed)
    request.context["timestamp"] = query["X-Amz-Date"]
    signer = SigV4QueryAuth(Credentials(ACCESS_KEY, SECRET_KEY), "kafka-cluster", REGION)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    is_signed = signer.signature(text, request) == query["X-Amz-Signature"]
    return b"" if is_signed and query["Action"] == "kafka-cluster:Connect" else None


MECHANISMS: dict[str, Callable[[], Exchange]] = {
    "PLAIN": _plain,
    "SCRAM-SHA-256": lambda: _scram("sha256"),
    "SCRAM-SHA-512": lambda: _scram("sha512"),
    "OAUTHBEARER": _msk_iam,
}


class Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, broker: str, tls: ssl.SSLContext | None, mechanism: str | None) -> None:
        super().__init__(("127.0.0.1", 0), _Connection)
        self.broker_port = int(broker.rpartition(":")[2])
        self.port = int(self.server_address[1])
        self.address = f"127.0.0.1:{self.port}"
        self.tls, self.mechanism = tls, mechanism
        self.fetched = bytearray()
        """Every answer to a fetch."""
        self.fetches_to_cut = 0


class _Connection(socketserver.BaseRequestHandler):
    server: Listener

    def handle(self) -> None:
        tls = self.server.tls
        self.is_logged_in = self.server.mechanism is None
        with (
            contextlib.suppress(OSError),
            tls.wrap_socket(self.request, server_side=True) if tls else self.request as client,
            socket.create_connection(("127.0.0.1", self.server.broker_port)) as self.broker,
        ):
            while True:
                client.sendall(_bytes(self.answer(_receive(client))))

    def answer(self, request: bytes) -> bytes:
        api, _, correlation, name_length = struct.unpack_from(">hh4sh", request)
        body = request[10 + max(name_length, 0) :]
        if api == HANDSHAKE:
            return bytes(correlation) + self.handshake(body[2:].decode())
        if api == AUTHENTICATE:
            return bytes(correlation) + self.authenticate(body[4:])
        if api != VERSIONS and not self.is_logged_in:
            raise ConnectionAbortedError
        self.broker.sendall(_bytes(request))
        answer = _receive(self.broker)
        if api == VERSIONS:
            return _with_sasl(answer)
        if api in (METADATA, FIND_COORDINATOR):
            # Clients must come back through the listener.
            old, new = self.server.broker_port.to_bytes(4), self.server.port.to_bytes(4)
            return answer.replace(b"127.0.0.1" + old, b"127.0.0.1" + new)
        if api == FETCH:
            if self.server.fetches_to_cut > 0:
                self.server.fetches_to_cut -= 1
                raise ConnectionAbortedError
            self.server.fetched += answer
        return answer

    def handshake(self, mechanism: str) -> bytes:
        offered = self.server.mechanism or ""
        if mechanism == offered:
            self.exchange = MECHANISMS[mechanism]()
            next(self.exchange)
        error = 0 if mechanism == offered else UNSUPPORTED_MECHANISM
        return struct.pack(">hi", error, 1) + _string(offered)

    def authenticate(self, message: bytes) -> bytes:
        challenge: bytes | None
        try:
            challenge = self.exchange.send(message)
        except StopIteration as end:
            challenge = end.value
            self.is_logged_in = challenge is not None
        if challenge is None:
            return AUTHENTICATION_FAILED.to_bytes(2) + _string("Invalid credentials") + _bytes(b"")
        return bytes(2) + _string("") + _bytes(challenge)


def _string(text: str) -> bytes:
    return len(text).to_bytes(2) + text.encode()


def _bytes(content: bytes) -> bytes:
    return len(content).to_bytes(4) + content


def _receive(peer: socket.socket) -> bytes:
    def exactly(count: int) -> bytes:
        content = bytearray()
        while len(content) < count:
            content += (piece := peer.recv(count - len(content)))
            if not piece:
                raise ConnectionResetError
        return bytes(content)

    return exactly(int.from_bytes(exactly(4)))


def _with_sasl(answer: bytes) -> bytes:
    """Edits an answer to ApiVersions 3, whose compact array has entries of 7 bytes."""
    if answer[4:6] != bytes(2):
        return answer
    end = 7 * answer[6]
    apis = {int.from_bytes(answer[at : at + 2]): answer[at : at + 7] for at in range(7, end, 7)}
    for api, newest in ((HANDSHAKE, 1), (AUTHENTICATE, 0)):
        apis[api] = struct.pack(">hhhx", api, 0, newest)
    return answer[:6] + bytes([len(apis) + 1]) + b"".join(apis.values()) + answer[end:]


@contextlib.contextmanager
def listener(
    broker: str, tls: ssl.SSLContext | None = None, mechanism: str | None = None
) -> Iterator[Listener]:
    with Listener(broker, tls, mechanism) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
