"""What every workload shares: input, timing, checks of agreement and the report."""

from benches.harness.agreement import Rows, require_agreement
from benches.harness.bench import Bench
from benches.harness.lake import Lake
from benches.harness.measure import BenchError, Stopwatch, Usage, median, run_isolated
from benches.harness.result import MB, Ratio, Result

__all__ = [
    "MB",
    "Bench",
    "BenchError",
    "Lake",
    "Ratio",
    "Result",
    "Rows",
    "Stopwatch",
    "Usage",
    "median",
    "require_agreement",
    "run_isolated",
]
