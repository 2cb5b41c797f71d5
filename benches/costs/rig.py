"""The real functions on the emulator, with a meter on their requests and their CPU time."""

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benches.costs.usage import Usage
from benches.harness.measure import BenchError, cpu_seconds, peak_bytes, process_tree
from stack import functions, services
from stack.processes import Processes, run

BUCKET = "costs"
INGEST_REPORTS = "/_frazil/reports/ingest/"
# So that a round can look at a table with changes, and start nothing.
NO_SMALL_MERGES = {"FRAZIL_SMALL_MERGE_MINUTES": "1000000"}
KINDS = {
    "s3:GetObject": "s3_reads",
    "s3:PutObject": "s3_writes",
    "s3:ListBucket": "s3_writes",
    "s3:DeleteObject": "s3_deletes",
    "glue:GetDatabase": "glue_reads",
    "glue:GetTable": "glue_reads",
    "glue:GetTables": "glue_reads",
    "glue:CreateTable": "glue_writes",
    "glue:UpdateTable": "glue_writes",
}


class Rig:
    def __init__(self, frazil: Path, processes: Processes) -> None:
        self.frazil, self.folder = frazil, processes.folder
        self.broker, self.endpoint = services.broker(processes), services.emulator(processes)
        self.s3 = functions.client("s3", self.endpoint)
        self.lambdas = functions.client("lambda", self.endpoint)
        self.zips = functions.zips(frazil, self.folder)
        self.s3.create_bucket(Bucket=BUCKET)
        self._emulator = processes.pid("emulator") or 0
        self._totals: dict[str, tuple[int, Usage]] = {}
        self.peak_bytes: dict[str, int] = {}
        self.invocations = 0

    def means(self) -> dict[str, dict[str, float]]:
        means = {name: asdict(total * (1 / runs)) for name, (runs, total) in self._totals.items()}
        return {name: {k: round(v, 4) for k, v in mean.items()} for name, mean in means.items()}

    @contextmanager
    def meter(self, name: str) -> Iterator[None]:
        """Counts one run. Ingest's reports go by the clock, so they are counted apart."""
        log = self.folder / "calls.jsonl"
        cpu_before = {pid: cpu_seconds([pid]) for pid in self._functions()}
        log_size, invocations = log.stat().st_size, self.invocations
        yield
        cpu = {pid: cpu_seconds([pid]) - cpu_before.get(pid, 0) for pid in self._functions()}
        usage = Usage(self.invocations - invocations, sum(cpu.values()))
        reports = Usage()
        for call in map(json.loads, log.read_bytes()[log_size:].splitlines()):
            if INGEST_REPORTS in call["resources"][0]:
                reports += _usage_of(call)
            else:
                usage += _usage_of(call)
        self._count(name, usage)
        self._count(f"{name}, reports", reports)
        busiest = max(cpu, key=lambda pid: cpu[pid])
        self.peak_bytes[name] = max(self.peak_bytes.get(name, 0), peak_bytes([busiest]))

    def _functions(self) -> list[int]:
        return process_tree(self._emulator)[1:]

    def _count(self, name: str, usage: Usage) -> None:
        runs, total = self._totals.get(name, (0, Usage()))
        self._totals[name] = runs + 1, total + usage


def _usage_of(call: Any) -> Usage:
    amounts = {KINDS.get(call["action"], "other_requests"): 1.0}
    if call["action"] == "lambda:InvokeFunction":
        amounts["invocations"] = 1
    if call["resources"][0].endswith(".parquet") or "/shuffles/" in call["resources"][0]:
        amounts["written_bytes"] = call["bytes"]
    return Usage(**amounts)


class Deployment:
    """A lake with its own functions. Its tables are in the namespace `name`."""

    def __init__(self, rig: Rig, name: str, definitions: str) -> None:
        self.rig, self.name = rig, name
        self._lake = {"FRAZIL_LAKE": f"s3://{BUCKET}/{name}", "FRAZIL_CATALOG": "glue"}
        script = rig.folder / f"{name}.sql"
        script.write_text(definitions.replace("namespace = 'bench'", f"namespace = '{name}'"))
        self.cli("apply", script)
        for kind in ("ingest", "compact", "refresh"):
            code: Any = {"ZipFile": (rig.zips / f"{kind}.zip").read_bytes()}
            functions.create(rig.lambdas, f"{name}-{kind}", code, self._lake | NO_SMALL_MERGES)
            self.configure(kind, Timeout=900)

    def configure(self, kind: str, **settings: int) -> None:
        function = f"{self.name}-{kind}"
        self.rig.lambdas.update_function_configuration(FunctionName=function, **settings)
        self.rig.lambdas.get_waiter("function_updated_v2").wait(FunctionName=function)

    def cli(self, *arguments: object) -> str:
        aws = {**services.AWS_ENVIRONMENT, "AWS_ENDPOINT_URL": self.rig.endpoint}
        return run([self.rig.frazil, *arguments], aws | self._lake)

    def invoke(self, kind: str, event: bytes | dict[str, object]) -> Any:
        payload = event if isinstance(event, bytes) else json.dumps(event).encode()
        reply = self.rig.lambdas.invoke(FunctionName=f"{self.name}-{kind}", Payload=payload)
        self.rig.invocations += 1
        answer = json.load(reply["Payload"])
        if "FunctionError" in reply:
            raise BenchError(f"{kind} failed: {answer}")
        return answer

    def age_reports(self) -> None:
        """Dates each job's last run six minutes back, so that its schedule has fired since."""
        s3, then_ms = self.rig.s3, round((time.time() - 360) * 1000)
        for folder in ("reports", "running"):
            listing = s3.list_objects_v2(Bucket=BUCKET, Prefix=f"{self.name}/_frazil/{folder}/")
            for key in (entry["Key"] for entry in listing.get("Contents", [])):
                report = s3.get_object(Bucket=BUCKET, Key=key)["Body"].read().decode()
                aged = re.sub(r'("(last_success|skipped)_ms": ?)\d+', rf"\g<1>{then_ms}", report)
                s3.put_object(Bucket=BUCKET, Key=key, Body=aged.encode())
