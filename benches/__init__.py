"""Benchmarks of Frazil beside its peers. Run them with `scripts/bench`."""

import sys
from pathlib import Path

# Servers are started, and topics made, by the code that does so for the local stack and the tests.
_REPOSITORY = Path(__file__).resolve().parents[1]
sys.path += [str(_REPOSITORY / "localstack"), str(_REPOSITORY / "tests/interop")]
