"""What a workload found."""

from dataclasses import dataclass, field

from benches.harness.measure import Usage

MB = 1_000_000


@dataclass(frozen=True)
class Measurement:
    case: str
    engine: str
    usage: Usage
    details: dict[str, float]


@dataclass(frozen=True)
class Target:
    what: str
    measured: float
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

    def at_least(self, what: str, measured: float, goal: float) -> None:
        self.targets.append(Target(what, measured, f"at least {goal:g}", measured >= goal))

    def at_most(self, what: str, measured: float, goal: float) -> None:
        self.targets.append(Target(what, measured, f"at most {goal:g}", measured <= goal))

    def cases(self) -> dict[str, list[Measurement]]:
        cases: dict[str, list[Measurement]] = {}
        for measurement in self.measurements:
            cases.setdefault(measurement.case, []).append(measurement)
        return cases


def throughput(size_bytes: int, usage: Usage) -> dict[str, float]:
    return {"MB/s": size_bytes / MB / usage.seconds}


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{figure(seconds * 1000)} ms"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
