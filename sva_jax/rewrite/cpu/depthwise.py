"""The CPU form of a depthwise convolution: a sum of shifted copies, which XLA makes one loop."""

from functools import reduce

import numpy as np
from jax import Array, lax

from sva_jax.rewrite.cpu.tiling import Geometry
from sva_jax.rewrite.cpu.window import Window


def convolve(x: Array, kernel: Array, geometry: Geometry) -> Array:
    padding = [(*window.padding, 0) for window in geometry.windows]
    return _weighted_sum(_taps(x, padding, geometry.windows), kernel)


def input_gradient(dy: Array, kernel: Array, geometry: Geometry) -> Array:
    """The flipped kernel slides over dy, whose strides are filled with zeros."""
    padding = []
    for length, window in zip(geometry.lengths, geometry.windows, strict=True):
        before = window.size - 1 - window.padding[0]
        after = length + window.padding[0] - 1 - (window.count(length) - 1) * window.stride
        padding.append((before, after, window.stride - 1))
    taps = _taps(dy, padding, tuple(Window(window.size) for window in geometry.windows))
    return _weighted_sum(taps[::-1], kernel)


def kernel_gradient(x: Array, dy: Array, geometry: Geometry) -> Array:
    sizes, strides, _ = zip(Window(1), *geometry.windows, Window(1), strict=True)
    x = _padded(x, [(*window.padding, 0) for window in geometry.windows])
    spans = (np.subtract(x.shape, sizes) + 1).tolist()
    spans[1] = 1

    def product(offset: Array, step: int) -> Array:
        start = [0, offset[0] + step * strides[1], offset[1], offset[2], 0]
        tap = lax.dynamic_slice(x, start, spans, allow_negative_indices=False)
        return lax.slice(tap, [0] * x.ndim, spans, strides) * dy[:, step : step + 1]

    def of_tap(offset: Array) -> Array:
        # Time is added up by hand, in the same loop. Before a reduction, XLA would copy the tap.
        total = reduce(lax.add, (product(offset, step) for step in range(dy.shape[1])))
        return lax.optimization_barrier(total).sum(axis=(0, 1, 2, 3))

    return lax.map(of_tap, np.array([*np.ndindex(sizes[1:-1])])).reshape(*sizes[1:-1], 1, -1)


def _weighted_sum(taps: list[Array], kernel: Array) -> Array:
    weights = kernel.reshape(len(taps), 1, 1, 1, 1, -1)
    total = reduce(lax.add, (tap * weights[index] for index, tap in enumerate(taps)))
    return lax.optimization_barrier(total)


def _taps(
    x: Array, padding: list[tuple[int, int, int]], windows: tuple[Window, ...]
) -> list[Array]:
    """For each offset within the windows, the inputs at that offset of every position."""
    x = _padded(x, padding)
    sizes, strides, _ = zip(Window(1), *windows, Window(1), strict=True)
    spans = np.subtract(x.shape, sizes) + 1
    return [lax.slice(x, offset, offset + spans, strides) for offset in np.ndindex(sizes)]


def _padded(x: Array, padding: list[tuple[int, int, int]]) -> Array:
    x = lax.pad(x, np.array(0, x.dtype), [(0, 0, 0), *padding, (0, 0, 0)])
    return lax.optimization_barrier(x)  # fused, the padding would be redone for every tap
