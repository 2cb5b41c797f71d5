"""Background processes that outlive the command which starts them.

Each is recorded with its start time, so that a later command stops it and no other process that
has since been given its id.
"""

import contextlib
import itertools
import os
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "frazil/tools"


class StackError(Exception):
    """A failure whose message is all that the user needs."""


# Below the range that outgoing connections use, which could take a port before its server binds it.
_PORTS = itertools.cycle(random.sample(range(20000, 32000), 12000))


def free_port() -> int:
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_PORTS)))
            return port


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(what: str, condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise StackError(f"gave up after {seconds:.0f} s waiting for {what}")
        time.sleep(0.3)


def run(command: Sequence[object], environment: Mapping[str, str] | None = None) -> str:
    """The output of a command that must succeed."""
    words = [str(word) for word in command]
    result = subprocess.run(
        words,
        env={**os.environ, **(environment or {})},
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        raise StackError(f"{' '.join(words[:2])} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def _started_at(pid: int) -> str | None:
    """None once the process has ended."""
    command = ["ps", "-o", "state=,lstart=", "-p", str(pid)]
    shown = subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    return None if shown[:1] in ("", "Z") else shown.split(maxsplit=1)[1]


class Processes:
    """The processes whose records, logs and data are in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def start(
        self,
        name: str,
        command: Sequence[object],
        environment: Mapping[str, str] | None = None,
        ready: Callable[[], object] = lambda: True,
    ) -> None:
        log = self.folder / f"{name}.log"
        with log.open("ab") as output:
            process = subprocess.Popen(
                [str(word) for word in command],
                env={**os.environ, **(environment or {})},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        (self.folder / f"{name}.pid").write_text(f"{process.pid} {_started_at(process.pid)}")

        def is_up() -> object:
            if process.poll() is not None:
                raise StackError(f"{name} ended:\n{log.read_text(errors='replace')[-2000:]}")
            return ready()

        wait_until(f"{name} (see {log})", is_up, seconds=600)

    def running(self) -> list[str]:
        """Names, the newest first."""
        records = sorted(self.folder.glob("*.pid"), key=lambda path: -path.stat().st_mtime_ns)
        return [record.stem for record in records if self.pid(record.stem)]

    def stop(self, name: str) -> None:
        if pid := self.pid(name):
            os.killpg(pid, signal.SIGTERM)
            with contextlib.suppress(StackError):
                wait_until(name, lambda: not self.pid(name), seconds=5)
            # Children, such as the emulator's functions, may outlast the leader of the group.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)

    def stop_all(self) -> None:
        for name in self.running():
            self.stop(name)

    def pid(self, name: str) -> int | None:
        pid, started_at = (self.folder / f"{name}.pid").read_text().split(maxsplit=1)
        return int(pid) if _started_at(int(pid)) == started_at else None
