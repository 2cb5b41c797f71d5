"""What a workload found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median_high

from benches.harness.measure import Usage

MB = 1_000_000


@dataclass(frozen=True)
class Measurement:
    case: str
    engine: str
    usage: Usage
    details: dict[str, float]


@dataclass(frozen=True)
class Ratio:
    """Of two medians, with the least and the most that any two runs give."""

    value: float
    least: float
    most: float

    @staticmethod
    def of(above: Sequence[float], below: Sequence[float]) -> "Ratio":
        value = median_high(above) / median_high(below)
        return Ratio(value, min(above) / max(below), max(above) / min(below))

    @staticmethod
    def of_times(above: Usage, below: Usage) -> "Ratio":
        return Ratio.of(above.times, below.times)


@dataclass(frozen=True)
class Target:
    what: str
    measured: float | Ratio
    goal: str
    met: bool


@dataclass
class Result:
    """Measurements of one case are compared with the first that was added for it."""

    title: str
    measurements: list[Measurement] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)

    def add(
        self, case: str, engine: str, usage: Usage, details: dict[str, float] | None = None
    ) -> None:
        self.measurements.append(Measurement(case, engine, usage, details or {}))

    def at_least(self, what: str, measured: float | Ratio, goal: float) -> None:
        self.targets.append(Target(what, measured, f"at least {goal:g}", _value(measured) >= goal))

    def at_most(self, what: str, measured: float | Ratio, goal: float) -> None:
        self.targets.append(Target(what, measured, f"at most {goal:g}", _value(measured) <= goal))

    def add_refreshes(self, case: str, incremental: Usage, full: Usage, goal: float) -> None:
        self.add(case, "Frazil, incremental", incremental)
        self.add(case, "Frazil, full", full)
        ratio = Ratio.of_times(full, incremental)
        self.at_least(f"{case}: full time over incremental", ratio, goal)

    def cases(self) -> dict[str, list[Measurement]]:
        cases: dict[str, list[Measurement]] = {}
        for measurement in self.measurements:
            cases.setdefault(measurement.case, []).append(measurement)
        return cases


def _value(measured: float | Ratio) -> float:
    return measured.value if isinstance(measured, Ratio) else measured


def throughput(size_bytes: int, usage: Usage) -> dict[str, float]:
    return {"MB/s": size_bytes / MB / usage.seconds}


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{figure(seconds * 1000)} ms"


def figure(value: float | Ratio) -> str:
    if isinstance(value, Ratio):
        return f"{figure(value.value)}, from {figure(value.least)} to {figure(value.most)}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
