"""One module a workload. Each has `run(bench) -> Result` and is found by its file name."""

import importlib
import pkgutil
from collections.abc import Callable

from benches.harness import Bench, Result


def names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__))


def load(name: str) -> Callable[[Bench], Result]:
    run: Callable[[Bench], Result] = importlib.import_module(f"{__name__}.{name}").run
    return run
