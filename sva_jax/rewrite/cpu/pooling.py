"""Pooling, one axis at a time. A maximum keeps one byte a value for its gradient: the winner."""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sva_jax.rewrite import gpu_pooling
from sva_jax.rewrite.cpu.window import Window

# Flat or still parts of a video give equal activations, which Winograd's rounding pulls apart. So
# values count as tied when they differ by this share of their channel's largest. Otherwise
# noise would decide which pixel, and which frame, gets the gradient.
_TIE = {4: 1.5e-6, 8: 3e-15}  # by bytes a value: about 13 roundings. 16 bits hide those.
_MASKED = 1e3  # a larger size is taken for padding or a mask, such as -1e9, and sets no scale


@partial(jax.jit, static_argnames="windows")
def max_pool(x: Array, windows: tuple[Window, ...]) -> Array:
    """There is a window for every axis. In a tie, the first of the equals gets the gradient."""

    def axis_by_axis(x: Array) -> Array:
        tolerance = _TIE.get(x.dtype.itemsize, 0) * _channel_scales(x, windows)
        for axis, window in _pooled_axes(windows):
            x = _max_along(lax.optimization_barrier(x), tolerance, axis, window)
        return x

    # Not a third branch, which every other platform would have to trace.
    if jax.default_backend() == "gpu" and max(one.size for one in windows) <= gpu_pooling.WIDEST:
        return gpu_pooling.max_pool(x, windows)
    return lax.platform_dependent(x, cpu=axis_by_axis, default=_natively(lax.max, -np.inf, windows))


@partial(jax.jit, static_argnames="windows")
def sum_pool(x: Array, windows: tuple[Window, ...]) -> Array:
    def axis_by_axis(x: Array) -> Array:
        for axis, window in _pooled_axes(windows):
            x = reduce(lax.add, _taps(lax.optimization_barrier(x), axis, window, 0))
        return lax.optimization_barrier(x)

    return lax.platform_dependent(x, cpu=axis_by_axis, default=_natively(lax.add, 0, windows))


def _natively(
    combine: Callable[..., Array], start: float, windows: tuple[Window, ...]
) -> Callable[[Array], Array]:
    sizes, strides, padding = zip(*windows, strict=True)
    return lambda x: lax.reduce_window(
        x, np.array(start, x.dtype), combine, sizes, strides, padding
    )


def _pooled_axes(windows: tuple[Window, ...]) -> list[tuple[int, Window]]:
    """The last axis comes first, so that a tie goes to the first value in memory order."""
    return [(axis, window) for axis, window in enumerate(windows) if window != Window(1)][::-1]


def _channel_scales(x: Array, windows: tuple[Window, ...]) -> Array:
    """About the largest size of each clip's and channel's values, from a sample of them."""
    unpooled = [axis for axis, window in enumerate(windows) if window == Window(1)]
    channels = [x.ndim - 1] if x.ndim - 1 in unpooled else unpooled[1:2]
    axes = [axis for axis in range(x.ndim) if axis not in (*unpooled[:1], *channels)]
    strides = [5 if axis in axes[-2:] else 2 if axis in axes else 1 for axis in range(x.ndim)]
    sample = jnp.abs(lax.slice(lax.stop_gradient(x), [0] * x.ndim, x.shape, strides))
    return jnp.where(sample < _MASKED, sample, 0).max(axes, keepdims=True)


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _max_along(x: Array, tolerance: Array, axis: int, window: Window) -> Array:
    return reduce(lax.max, _taps(x, axis, window, -np.inf))


@_max_along.defjvp
def _max_along_jvp(
    axis: int, window: Window, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (x, tolerance), (dx, _) = primals, tangents
    y, x = lax.optimization_barrier((_max_along(x, tolerance, axis, window), x))
    good_enough = y - tolerance
    winner = lax.full_like(y, window.size - 1, np.uint8)
    for offset, tap in reversed(list(enumerate(_taps(x, axis, window, -np.inf)[:-1]))):
        winner = lax.select(tap >= good_enough, lax.full_like(winner, offset), winner)
    y, winner = lax.optimization_barrier((y, winner))
    return y, lax.select_n(winner, *_taps(dx, axis, window, 0))


def _taps(x: Array, axis: int, window: Window, fill: float) -> list[Array]:
    """For each offset within the window, the inputs at that offset of every position.

    Each has a pad of its own, which XLA fuses away, and no strided slice, whose gradient is slow.
    """
    count = window.count(x.shape[axis])
    taps = []
    for offset in range(window.size):
        before = window.padding[0] - offset
        widths = [(0, 0, 0)] * x.ndim
        widths[axis] = (before, count * window.stride - x.shape[axis] - before, 0)
        shifted = lax.pad(x, np.array(fill, x.dtype), widths)
        strides = shifted.reshape(*x.shape[:axis], count, window.stride, *x.shape[axis + 1 :])
        taps.append(lax.index_in_dim(strides, 0, axis + 1, keepdims=False))
    return taps
