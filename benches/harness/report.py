"""A result as text for the terminal, and as JSON and SVG files."""

import json
import os
import platform
import re
from dataclasses import asdict
from pathlib import Path

from benches.harness import chart
from benches.harness.result import MB, Result, duration, figure

HEADINGS = ("case", "engine", "time", "ratio", "CPU", "peak memory", "")


def as_text(result: Result) -> str:
    rows: list[tuple[str, ...]] = [HEADINGS]
    for case, measurements in result.cases().items():
        rows += [
            (
                case,
                m.engine,
                duration(m.usage.seconds),
                f"{m.usage.seconds / measurements[0].usage.seconds:.2f}x",
                duration(m.usage.cpu_seconds),
                f"{m.usage.peak_bytes / MB:,.0f} MB",
                ", ".join(f"{figure(value)} {unit}" for unit, value in m.details.items()),
            )
            for m in measurements
        ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    targets = [
        f"{'met   ' if t.met else 'MISSED'}  {t.what}: {figure(t.measured)} ({t.goal})"
        for t in result.targets
    ]
    return "\n".join([result.title, *table, *targets, ""])


def save(result: Result, folder: Path, name: str, scale: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    stem = name if scale == 1 else f"{name}-x{scale:g}"
    document = {"workload": name, "scale": scale, "hardware": _hardware(), **asdict(result)}
    (folder / f"{stem}.json").write_text(json.dumps(document, indent=2) + "\n", encoding="utf-8")
    (folder / f"{stem}.svg").write_text(chart.as_svg(result), encoding="utf-8")


def _hardware() -> dict[str, object]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "load_average": os.getloadavg()[0],
    }
