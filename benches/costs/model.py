"""From measured usage to dollars a month. docs/costs.md states the assumptions."""

import json
import math
from dataclasses import dataclass, field, replace

from benches.costs import usage
from benches.costs.usage import Usage

GB = 1e9
DAYS = 30
HOURS = 24 * DAYS
MINUTES = 60 * HOURS

# List prices in us-east-1, in dollars.
GB_SECOND, INVOCATION, FIRING = 0.0000166667, 0.2e-6, 1e-6
S3_READ, S3_WRITE, GLUE_REQUEST = 0.4e-6, 5e-6, 1e-6
ALARM, LOG_GB = 0.10, 0.50
NAT_HOUR, NAT_GB, ENDPOINT_HOUR, ENDPOINT_GB, POLLER_UNIT_HOUR = 0.045, 0.045, 0.01, 0.01, 0.185

# What the emulator cannot measure.
GET_SECONDS, PUT_SECONDS, GLUE_READ_SECONDS, GLUE_WRITE_SECONDS = 0.02, 0.04, 0.04, 0.1
NETWORK_BYTES_A_SECOND = 78e6
MB_A_CORE = 1769
LOG_BYTES_AN_INVOCATION = 1000
EVENT_BYTES, EVENT_FRAMING_BYTES = 6 * 2**20, 150
POLLER_UNIT_BYTES_A_SECOND = 20e6
ZONES = 2
BYTES_A_READ = 2**20
# Of a shuffle's work, what the planner does alone: it reads keys and offsets to divide a round.
PLANNING_SHARE = 0.1

# How Frazil and its module behave.
COMPACT_MB = 2048
MERGE_WORKERS = 64
SHARDS_WORTH_SHUFFLING = 4
TABLES_AT_ONCE, TOPICS_AT_ONCE = 16, 4
ALARMS = 5
SWEEP_MINUTES = 5
# A sweep leaves alone a partition that had a commit this lately.
SWEEP_QUIET_SECONDS = 60
SMALL_MERGE_MINUTES, CHANGES_WORTH_MERGING = 15, 100_000
# A file is rewritten when 30% of it is deleted.
ROWS_REWRITTEN_A_CHANGE = 0.7 / 0.3
FILES_A_PACK, TARGET_FILE_BYTES = 8, 64 * 2**20
PART_BYTES = 8 * 2**20
PULL_COMMIT_SECONDS = 10
# The share of its period that a pull is planned to take, which leaves room to catch up.
PULL_DUTY = 0.6


@dataclass(frozen=True)
class Measurements:
    setting: str
    sizes: usage.Sizes
    record_bytes: dict[str, int]
    peak_mb: dict[str, int]
    usage: dict[str, Usage]

    @staticmethod
    def load() -> "Measurements":
        stored = json.loads(usage.MEASURED.read_text())
        means = {name: Usage(**mean) for name, mean in stored["usage"].items()}
        return Measurements(**stored | {"usage": means, "sizes": usage.Sizes(**stored["sizes"])})

    def between(self, small: str, large: str, large_records: int, records: float) -> Usage:
        """On the line through two measurements."""
        fixed = self.usage[small]
        growth = (self.usage[large] - fixed) * (max(records - usage.SMALL, 0) / large_records)
        return fixed + growth


@dataclass(frozen=True)
class Workload:
    gb_a_day: float
    kind: str = "keyed"
    mode: str = "wake"
    tables: int = 1
    # The batch window, or the time between two pulls.
    interval_seconds: float = 60
    ingest_mb: int = 1024
    compact_minutes: float = 5
    # Changes fall at random on as many rows as there are changes in this time.
    hot_minutes: float = 60


@dataclass
class Bill:
    """A month."""

    dollars: dict[str, float] = field(default_factory=dict)
    # How many functions run at a time, on average.
    busy: dict[str, float] = field(default_factory=dict)
    glue_requests: float = 0

    def total(self) -> float:
        return sum(self.dollars.values())

    def charge(self, item: str, dollars: float) -> None:
        self.dollars[item] = self.dollars.get(item, 0) + dollars

    def run(self, step: str, used: Usage, seconds: float, memory_mb: int) -> None:
        compute = seconds * memory_mb / 1024 * GB_SECOND
        glue_requests = used.glue_reads + used.glue_writes
        self.charge(f"Lambda, {step}", compute + used.invocations * INVOCATION)
        self.charge("S3 requests", used.s3_reads * S3_READ + used.s3_writes * S3_WRITE)
        self.charge("Glue requests", glue_requests * GLUE_REQUEST)
        self.charge("Monitoring", used.invocations * LOG_BYTES_AN_INVOCATION / GB * LOG_GB)
        self.busy[step] = self.busy.get(step, 0) + seconds / (60 * MINUTES)
        self.glue_requests += glue_requests


def run_seconds(used: Usage, memory_mb: int, read_bytes: float = 0, at_once: int = 1) -> float:
    """As if a function had at most one core, and nothing overlapped but whole tables."""
    waits = (
        used.s3_reads * GET_SECONDS
        + (used.s3_writes + used.s3_deletes + used.other_requests) * PUT_SECONDS
        + used.glue_reads * GLUE_READ_SECONDS
        + used.glue_writes * GLUE_WRITE_SECONDS
    )
    transfer = (used.written_bytes + read_bytes) / NETWORK_BYTES_A_SECOND
    return used.cpu_seconds / min(memory_mb / MB_A_CORE, 1) + waits / at_once + transfer


def _job_seconds(used: Usage) -> float:
    """A job reads as much as it writes."""
    return run_seconds(used, COMPACT_MB, used.written_bytes)


def _claims(commits_a_minute: float) -> Usage:
    """A commit claims its turn if another came within the last second."""
    return Usage(s3_writes=min(commits_a_minute / 60, 1))


def _of_data(scaled: Usage) -> Usage:
    """Work scaled up from small files. Its requests then follow its bytes, not their count."""
    parts = scaled.written_bytes / PART_BYTES
    around_parts = 2 * scaled.written_bytes / TARGET_FILE_BYTES
    return Usage(
        cpu_seconds=scaled.cpu_seconds,
        written_bytes=scaled.written_bytes,
        s3_writes=parts + around_parts,
        s3_reads=scaled.written_bytes / BYTES_A_READ,
    )


@dataclass(frozen=True)
class Ingest:
    """One table's invocations."""

    each: Usage
    seconds: float
    a_minute: float
    file_bytes: float


class Estimate:
    def __init__(self, measured: Measurements, work: Workload) -> None:
        self.measured, self.sizes, self.work = measured, measured.sizes, work
        self.record_bytes = measured.record_bytes[work.kind]
        self.records_a_minute = work.gb_a_day * GB / self.record_bytes / work.tables / (24 * 60)
        self.event_bytes_a_record = self.record_bytes * 4 / 3 + EVENT_FRAMING_BYTES
        self.compact_minutes = work.compact_minutes
        if work.kind == "keyed" and work.compact_minutes < SMALL_MERGE_MINUTES:
            rounds = math.ceil(CHANGES_WORTH_MERGING / self.records_a_minute / work.compact_minutes)
            merges = math.ceil(SMALL_MERGE_MINUTES / work.compact_minutes / rounds)
            self.compact_minutes = SMALL_MERGE_MINUTES / merges

    def ingest(self) -> Ingest:
        work, kind = self.work, self.work.kind
        arrived = self.records_a_minute * work.interval_seconds / 60
        if work.mode != "pull":
            records = min(arrived, usage.FULL_BATCH, EVENT_BYTES / self.event_bytes_a_record)
            names = f"{kind} small {work.mode}", f"{kind} full {work.mode}"
            each = self.measured.between(*names, usage.FULL_BATCH, records)
            each += _claims(self.records_a_minute / records)
            read = self.event_bytes_a_record + self.record_bytes * (work.mode == "wake")
            seconds = run_seconds(each, work.ingest_mb, records * read)
            return Ingest(each, seconds, self.records_a_minute / records, each.written_bytes)
        names = f"{kind} small pull", f"{kind} large pull"
        whole = self.measured.between(*names, self.sizes.large_pull, arrived)
        seconds = run_seconds(whole, work.ingest_mb, arrived * self.record_bytes)
        shards = math.ceil(seconds / (work.interval_seconds * PULL_DUTY))
        commits = math.ceil(seconds / shards / PULL_COMMIT_SECONDS)
        commit = self.measured.between(*names, self.sizes.large_pull, arrived / shards / commits)
        commit += _claims(shards * commits * 60 / work.interval_seconds)
        each = replace(commit * commits, invocations=1)
        seconds = run_seconds(each, work.ingest_mb, arrived / shards * self.record_bytes)
        return Ingest(each, seconds, shards * 60 / work.interval_seconds, commit.written_bytes)

    def changes_a_task(self) -> float:
        tasks = self.measured.usage["spread merge"].invocations
        return self.sizes.many_changes / tasks * COMPACT_MB / usage.SPREAD_MEMORY_MB

    def merge(self) -> tuple[Usage, float]:
        """One compaction's merge, and its time from start to end."""
        of = self.measured.usage
        changes = self.records_a_minute * self.compact_minutes
        tasks = math.ceil(changes / self.changes_a_task())
        workers = min(tasks, MERGE_WORKERS)
        rounds = math.ceil(tasks / workers)
        fixed, few, many = of["keyed small compaction"], of["merge of few"], of["merge of many"]
        # Each round's tasks share the hot rows' keys by range.
        look_up = (few - fixed) * (
            self.records_a_minute * self.work.hot_minutes / self.sizes.table_rows
        )
        spread, share = of["spread merge"], changes / self.sizes.many_changes
        # Fewer tasks each read all the changes, which costs about half as much as a shuffle.
        shuffle = _of_data((spread - many - fixed * (spread.invocations - 1)) * share)
        shuffle *= min(tasks - 1, 2) / 2
        others = (tasks - 1) * (2 if tasks >= SHARDS_WORTH_SHUFFLING else 1)
        pieces = Usage(s3_reads=tasks * workers * (tasks >= SHARDS_WORTH_SHUFFLING))
        merge = _of_data(look_up * rounds + (many - few) * share) + shuffle + pieces
        merge = replace(merge + fixed * others, invocations=others)
        alone = _job_seconds(shuffle * PLANNING_SHARE + fixed * (rounds - 1))
        return merge, alone + (_job_seconds(merge) - alone) / workers

    def rewrites(self) -> Usage:
        """One compaction's packing, by tiers, and its rewriting of files with deleted rows."""
        of, rows = self.measured.usage, self.records_a_minute * self.compact_minutes
        growth = TARGET_FILE_BYTES / max(self.ingest().file_bytes, 1)
        tiers = max(math.ceil(math.log(growth, FILES_A_PACK)), 0)
        pack = of["pack"] - of["append small compaction"]
        work = pack * (rows * tiers / usage.PACKED_FILES / usage.FULL_BATCH)
        if self.work.kind == "keyed":
            rewrite = of["rewrite"] - of["keyed small compaction"]
            work += rewrite * (rows * ROWS_REWRITTEN_A_CHANGE / self.sizes.table_rows)
        files = self.ingest().a_minute * self.compact_minutes
        return _of_data(work) + Usage(s3_reads=pack.s3_reads / usage.PACKED_FILES * files)

    def compaction(self) -> tuple[Usage, float, float]:
        """One run over one table: its usage, its billed seconds, and the time from start to end."""
        merge, merging = self.merge() if self.work.kind == "keyed" else (Usage(), 0.0)
        has_waited = self.work.kind == "keyed" and self.compact_minutes >= SMALL_MERGE_MINUTES
        fixed = "small merge" if has_waited else f"{self.work.kind} small compaction"
        rest = self.measured.usage[fixed] + self.rewrites()
        # Packing spreads once it reads more than half of a function's memory.
        packers = MERGE_WORKERS if rest.written_bytes > COMPACT_MB * 2**20 / 2 else 1
        return merge + rest, _job_seconds(merge + rest), merging + _job_seconds(rest) / packers

    def bill(self) -> Bill:
        work, ingest = self.work, self.ingest()
        bill, runs = Bill(), ingest.a_minute * MINUTES * work.tables
        bill.run("ingest", ingest.each * runs, ingest.seconds * runs, work.ingest_mb)
        reports = self.measured.usage["busy pull, reports"] * min(runs, 2 * MINUTES * work.tables)
        bill.run("ingest", reports, run_seconds(reports, work.ingest_mb), work.ingest_mb)
        if work.mode == "wake":
            # Between rare events, a sweep commits what has come since the last.
            commits = max(1 - SWEEP_QUIET_SECONDS / 60 * ingest.a_minute, 0)
            sweep = self.measured.usage["sweep beside a trigger"] * (1 - commits)
            sweep += self.measured.usage[f"{work.kind} small pull"] * commits
            _pulls(bill, sweep, MINUTES / SWEEP_MINUTES * work.tables, work.ingest_mb)
        elif work.mode == "pull":
            bill.charge("Monitoring", MINUTES * 60 / work.interval_seconds * work.tables * FIRING)
        each, seconds, _ = self.compaction()
        runs = MINUTES / self.compact_minutes * work.tables
        bill.run("jobs", each * runs, seconds * runs, COMPACT_MB)
        of = self.measured.usage
        look = of["round over a busy table"] - of["round over a quiet table"]
        _rounds(bill, self.measured, look * work.tables, work.tables, work.compact_minutes)
        bill.charge("Monitoring", (ALARMS + work.tables * (work.mode == "push")) * ALARM)
        return bill

    def network(self) -> dict[str, float]:
        """Ways to connect a VPC, in dollars a month. Only a trigger's events pass through them."""
        records = self.records_a_minute * MINUTES * self.work.tables
        event_gb = records * self.event_bytes_a_record / GB if self.work.mode != "pull" else 0
        bytes_a_second = self.work.gb_a_day * GB / 86_400
        units = math.ceil(bytes_a_second / POLLER_UNIT_BYTES_A_SECOND)
        ways = {
            "NAT": ZONES * NAT_HOUR * HOURS + event_gb * NAT_GB,
            "endpoints": 2 * ZONES * ENDPOINT_HOUR * HOURS + event_gb * ENDPOINT_GB,
        }
        pollers = {"pollers": units * POLLER_UNIT_HOUR * HOURS}
        return ways | pollers if self.work.mode != "pull" else ways


def idle_bill(measured: Measurements) -> Bill:
    """One keyed table with no traffic, in the default mode."""
    bill, of = Bill(), measured.usage
    _pulls(bill, of["idle pull"] + of["idle pull, reports"], MINUTES / SWEEP_MINUTES)
    _upkeep_of_quiet_tables(bill, measured, 1, Workload.compact_minutes)
    return bill


def quiet_bill(measured: Measurements, pull_minutes: float, compact_minutes: float) -> Bill:
    """Keyed tables with no traffic, under one topic pattern."""
    bill, of = Bill(), measured.usage
    for name, times in (
        ("idle pull of quiet tables", MINUTES / pull_minutes - HOURS),
        ("first idle pull of quiet tables", HOURS),
    ):
        at_once = TOPICS_AT_ONCE if times == HOURS else 1
        _pulls(bill, of[name] + of[f"{name}, reports"], times, at_once=at_once)
    _upkeep_of_quiet_tables(bill, measured, usage.QUIET_TABLES, compact_minutes)
    return bill


def _pulls(
    bill: Bill, each: Usage, times: float, mb: int = Workload.ingest_mb, at_once: int = 1
) -> None:
    bill.run("ingest", each * times, run_seconds(each, mb, at_once=at_once) * times, mb)
    bill.charge("Monitoring", times * FIRING)


def _upkeep_of_quiet_tables(
    bill: Bill, measured: Measurements, tables: int, compact_minutes: float
) -> None:
    of = measured.usage
    more = of["round over quiet tables"] - of["round over a quiet table"]
    _rounds(bill, measured, more * ((tables - 1) / (usage.QUIET_TABLES - 1)), 1, compact_minutes)
    cleanups = of["compaction of a quiet table"] * (tables * DAYS)
    bill.run("jobs", cleanups, run_seconds(cleanups, COMPACT_MB), COMPACT_MB)
    bill.charge("Monitoring", ALARMS * ALARM)


def _rounds(
    bill: Bill, measured: Measurements, looks: Usage, tables: int, compact_minutes: float
) -> None:
    """The invocations that ask what is due: refresh every minute, and compaction."""
    of = measured.usage
    for used, at_once, minutes in (
        (of["round with nothing to look at"], 1, 1.0),
        (of["round over a quiet table"], 1, compact_minutes),
        (looks, min(tables, TABLES_AT_ONCE), compact_minutes),
    ):
        month = used * (MINUTES / minutes)
        bill.run("jobs", month, run_seconds(month, COMPACT_MB, at_once=at_once), COMPACT_MB)
    bill.charge("Monitoring", (MINUTES + MINUTES / compact_minutes) * FIRING)
