"""Shares of clips, and how far they can be trusted."""

from math import sqrt

_Z_95 = 1.959964
_NEAR_CHANCE = 0.05


def wilson_interval(hits: int, total: int) -> tuple[float, float]:
    """The 95% interval of a proportion. Unlike the normal one, it is sound at 0 and at `total`."""
    centre = (hits + _Z_95**2 / 2) / (total + _Z_95**2)
    spread = _Z_95 * sqrt(hits * (total - hits) / total + _Z_95**2 / 4) / (total + _Z_95**2)
    return max(0.0, centre - spread), min(1.0, centre + spread)


def chance_warning(model: str, correct: int, total: int, classes: int) -> str | None:
    if correct / total > 1 / classes + _NEAR_CHANCE:
        return None
    return (
        f"{model} is right on only {correct} of {total} clean clips, which is near chance (1 in "
        f"{classes}), so any attack will look perfect. Check its weights, class order and "
        "preprocessing."
    )
