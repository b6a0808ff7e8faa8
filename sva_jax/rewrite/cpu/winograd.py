"""Winograd's minimal filtering along one axis: y = outputs @ ((kernel @ w) * (inputs @ x)).

A tile of m outputs under k taps then takes m + k - 1 products instead of m k.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# The finite interpolation points, by number of products (the last point is infinity). They
# minimise the growth of rounding errors among eighths, and come in pairs of opposite sign, which
# keeps the matrices sparse.
_POINTS = {
    3: (5 / 8, -5 / 8),
    4: (0, 1, -1),
    5: (3 / 8, -3 / 8, 5 / 4, -5 / 4),
    6: (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2),
    7: (1 / 4, -1 / 4, 7 / 8, -7 / 8, 7 / 4, -7 / 4),
}
MOST_PRODUCTS = max(_POINTS)


class Transforms(NamedTuple):
    inputs: Float[np.ndarray, "products span"]
    kernel: Float[np.ndarray, "products taps"]
    outputs: Float[np.ndarray, "tile products"]


@cache
def transforms(tile: int, size: int, stride: int) -> Transforms:
    """A strided filter is a sum of stride-1 filters, one for each phase of the input."""
    span = (tile - 1) * stride + size
    inputs, kernel, outputs = [], [], []
    for phase in range(min(stride, size)):
        phase_taps = np.eye(size)[phase::stride]
        part = _toom_cook(tile, len(phase_taps))
        inputs.append(part.inputs @ np.eye(span)[phase::stride][: len(part.inputs)])
        kernel.append(part.kernel @ phase_taps)
        outputs.append(part.outputs)
    return Transforms(np.vstack(inputs), np.vstack(kernel), np.hstack(outputs))


def _toom_cook(tile: int, size: int) -> Transforms:
    """Filtering is the transpose of multiplying polynomials: evaluate, multiply, interpolate."""
    if size == 1:
        return Transforms(np.eye(tile), np.ones((tile, 1)), np.eye(tile))
    products = tile + size - 1

    def evaluation(coefficients: int) -> np.ndarray:
        finite = np.vander(_POINTS[products], coefficients, increasing=True)
        return np.vstack([finite, np.eye(coefficients)[-1]])

    interpolation = np.linalg.inv(evaluation(products)).T
    # Scaled to end in 1, each row holds short binary fractions, which float32 stores exactly.
    scale = np.array([[row[np.abs(row) > 1e-9][-1]] for row in interpolation])
    inputs = np.round(interpolation / scale * 2**24) / 2**24
    return Transforms(inputs, evaluation(size) * scale, evaluation(tile).T)
