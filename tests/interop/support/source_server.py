"""A PostgreSQL server to replicate from, which a test may restart, or fail over from."""

import os
import shutil
import subprocess
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg2

from stack.processes import free_port, run
from stack.services import postgres_programs

from .servers import scratch_folder

SETTINGS = """
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
wal_level = logical
max_replication_slots = 200
max_wal_senders = 30
fsync = off
"""
# The tests' own user needs no password.
ACCESS = """
host all frazil 127.0.0.1/32 trust
host replication frazil 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
"""
VERSIONS = ("system", "newest")


@dataclass(frozen=True)
class Database:
    url: str

    def rows(self, sql: str) -> list[dict[str, Any]]:
        """Of the last statement, if it gives any."""
        with closing(psycopg2.connect(self.url)) as connection:
            connection.autocommit = True
            cursor = connection.cursor()
            cursor.execute(sql)
            names = [column.name for column in cursor.description or ()]
            return [dict(zip(names, row, strict=True)) for row in (cursor if names else ())]

    def value(self, sql: str) -> Any:
        return next(iter(self.rows(sql)[0].values()))


@dataclass(frozen=True)
class SourceServer:
    programs: Path
    data: Path
    port: int

    @property
    def url(self) -> str:
        return f"postgres://frazil@127.0.0.1:{self.port}"

    def program(self, name: str, *arguments: object) -> str:
        as_user = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"]
        command = [self.programs / name, *arguments]
        return run([*as_user, *command] if os.geteuid() == 0 else command)

    def control(self, action: str, mode: str = "fast") -> None:
        log, port = self.data / "log", f"-p {self.port}"
        self.program("pg_ctl", action, "-w", "-D", self.data, "-l", log, "-m", mode, "-o", port)

    def configure(self, *settings: str) -> None:
        """They count from the next start."""
        with (self.data / "postgresql.conf").open("a") as file:
            file.write("\n".join(settings) + "\n")

    def new_database(self, sql: str = "") -> Database:
        name = f"shop_{uuid.uuid4().hex[:12]}"
        Database(f"{self.url}/postgres").rows(f"CREATE DATABASE {name}")
        database = Database(f"{self.url}/{name}")
        database.rows(sql or "SELECT")
        return database

    def pgbench(self, database: Database, *arguments: object) -> subprocess.Popen[bytes]:
        command = [str(word) for word in (self.programs / "pgbench", *arguments, database.url)]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    @contextmanager
    def running(self) -> Iterator["SourceServer"]:
        self.control("start")
        try:
            yield self
        finally:
            if (self.data / "postmaster.pid").exists():
                self.control("stop", "immediate")

    def standby(self) -> "SourceServer":
        """Not started. It synchronises the slots that are made for a failover."""
        standby = SourceServer(self.programs, self.data.with_name("standby"), free_port())
        options = ["--write-recovery-conf", "--create-slot", "--slot=standby", "--checkpoint=fast"]
        self.program("pg_basebackup", "-D", standby.data, "-d", f"{self.url}/postgres", *options)
        standby.configure("hot_standby_feedback = on")
        return standby


@contextmanager
def source_server(version: str, settings: Sequence[str] = ()) -> Iterator[SourceServer]:
    newest = version == "newest"
    programs = Path(os.environ["NEWEST_POSTGRES"]) if newest else postgres_programs()
    with scratch_folder() as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        server = SourceServer(programs, folder / "data", free_port())
        options = ["--username=frazil", "--no-sync", "--encoding=UTF8", "--locale=C"]
        server.program("initdb", server.data, *options)
        (server.data / "pg_hba.conf").write_text(ACCESS)
        server.configure(SETTINGS, *settings)
        with server.running():
            yield server
