"""What a piece of work uses, as a vector that can be added and scaled."""

from dataclasses import astuple, dataclass
from pathlib import Path

MEASURED = Path(__file__).with_name("measured.json")


@dataclass(frozen=True)
class Usage:
    invocations: float = 0
    cpu_seconds: float = 0
    s3_reads: float = 0
    # PUT and LIST, which have one price.
    s3_writes: float = 0
    s3_deletes: float = 0
    glue_reads: float = 0
    glue_writes: float = 0
    other_requests: float = 0
    written_bytes: float = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __sub__(self, other: "Usage") -> "Usage":
        """Never below zero, as noise could make it."""
        return Usage(*(max(a - b, 0) for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, times: float) -> "Usage":
        return Usage(*(amount * times for amount in astuple(self)))


# The sizes of the measured work, in records or rows.
SMALL = 10
FULL_BATCH = 10_000
PACKED_FILES = 16
FEW_CHANGES = 1_000
QUIET_TABLES = 150
SPREAD_MEMORY_MB = 128


@dataclass(frozen=True)
class Sizes:
    large_pull: int
    table_rows: int
    many_changes: int
    # Before a commit. One that follows another within a second expects a race, and claims its turn.
    pause_seconds: float


FULL_SIZES = Sizes(200_000, 2_000_000, 500_000, 1)
# The least at which a merge still spreads.
QUICK_SIZES = Sizes(40_000, 400_000, 120_000, 0)
