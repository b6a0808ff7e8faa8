"""Shares of clips, and how far they can be trusted."""

from functools import lru_cache
from math import hypot, sqrt
from typing import NamedTuple

import numpy as np

_NEAR_CHANCE = 0.05


class Difference(NamedTuple):
    """One share minus another, with its 95% interval and McNemar's exact two-sided p."""

    value: float
    low: float
    high: float
    p: float


@lru_cache(maxsize=2**16)
def wilson_interval(hits: int, total: int) -> tuple[float, float]:
    """The 95% interval of a proportion. Unlike the normal one, it is sound at 0 and at `total`."""
    from scipy.stats import binomtest  # loads slowly

    low, high = binomtest(hits, total).proportion_ci(method="wilson")
    return float(low) if hits else 0.0, float(high) if hits < total else 1.0


def paired_difference(first: np.ndarray, second: np.ndarray) -> Difference:
    """Of two boolean outcomes on the same clips.

    The interval is method 10 of Newcombe (1998), which SciPy lacks. A bootstrap would have no
    width when no clip differs.
    """
    from scipy.stats import binomtest

    total, hits = len(first), (int(first.sum()), int(second.sum()))
    both = int((first & second).sum())
    only = hits[0] - both, hits[1] - both
    excess = both * (total - both - sum(only)) - only[0] * only[1]
    spread = sqrt(hits[0] * (total - hits[0]) * hits[1] * (total - hits[1]))
    correlation = (max(excess - total / 2, 0) if excess > 0 else excess) / (spread or 1)

    def reach(one: float, other: float) -> float:
        return hypot(one - correlation * other, sqrt(max(1 - correlation**2, 0)) * other)

    shares = [count / total for count in hits]
    (low_1, high_1), (low_2, high_2) = (wilson_interval(count, total) for count in hits)
    value = shares[0] - shares[1]
    return Difference(
        value,
        value - reach(shares[0] - low_1, high_2 - shares[1]),
        value + reach(high_1 - shares[0], shares[1] - low_2),
        float(binomtest(only[0], sum(only)).pvalue) if any(only) else 1.0,
    )


def chance_warning(model: str, correct: int, total: int, classes: int) -> str | None:
    if correct / total > 1 / classes + _NEAR_CHANCE:
        return None
    return (
        f"{model} is right on only {correct} of {total} clean clips, which is near chance (1 in "
        f"{classes}), so any attack will look perfect. Check its weights, class order and "
        "preprocessing."
    )
