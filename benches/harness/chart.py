"""A result as a bar chart of times, all on one scale."""

from html import escape

from benches.harness.result import MB, Measurement, Result, duration

WIDTH, MARGIN, ROW, BAR_START, LONGEST_BAR = 760, 16, 24, 150, 430
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1c2733 }
.heading { font-weight: 600 } .page { fill: #fff } .ours { fill: #0b72b9 } .peer { fill: #a9b6c3 }
@media (prefers-color-scheme: dark) { text { fill: #e3eaf1 } .page { fill: #0d1117 } }
"""


def as_svg(result: Result) -> str:
    slowest = max(m.usage.seconds for m in result.measurements)
    y = MARGIN + ROW // 2
    shapes = [_text(MARGIN, y, f"{result.title} (shorter is better)", "heading")]
    for case, measurements in result.cases().items():
        y += ROW + 8
        shapes.append(_text(MARGIN, y, case, "heading"))
        for measurement in measurements:
            y += ROW
            shapes += _bar(measurement, y, LONGEST_BAR * measurement.usage.seconds / slowest)
    size = f'width="{WIDTH}" height="{y + MARGIN}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">',
            f"<title>{escape(result.title)}</title><style>{STYLE}</style>",
            f'<rect class="page" {size}/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _bar(measurement: Measurement, y: int, length: float) -> list[str]:
    usage = measurement.usage
    kind = "ours" if measurement.engine.startswith("Frazil") else "peer"
    label = f"{duration(usage.seconds)}, {usage.peak_bytes / MB:,.0f} MB"
    return [
        _text(MARGIN, y, measurement.engine),
        f'<rect class="{kind}" x="{BAR_START}" y="{y - 13}" width="{length:.1f}" height="17"/>',
        _text(BAR_START + round(length) + 8, y, label),
    ]


def _text(x: int, y: int, content: str, kind: str = "label") -> str:
    return f'<text class="{kind}" x="{x}" y="{y}">{escape(content)}</text>'
