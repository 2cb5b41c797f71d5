"""A figure counts only if every engine gave the same answer."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import zip_longest

from benches.harness.measure import BenchError

Rows = Sequence[Sequence[object]]


def require_agreement(answers: Mapping[str, Rows]) -> None:
    """Fails unless all answers have the rows of the first, in the same order."""
    (reference, expected), *others = answers.items()
    if not expected:
        raise BenchError(f"{reference} gave no rows, so there is nothing to compare")
    for name, rows in others:
        for number, (left, right) in enumerate(zip_longest(expected, rows, fillvalue=()), 1):
            if len(left) != len(right) or not all(map(_same, left, right)):
                raise BenchError(f"row {number} differs: {reference} has {left}, {name} {right}")


def _same(left: object, right: object) -> bool:
    """Floating-point sums depend on their order. Everything else must be exact."""
    numbers = (int, float, Decimal)
    either_is_float = isinstance(left, float) or isinstance(right, float)
    if either_is_float and isinstance(left, numbers) and isinstance(right, numbers):
        return math.isclose(left, right, rel_tol=1e-9)
    return left == right
