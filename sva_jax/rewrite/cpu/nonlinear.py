"""ReLU and max pooling whose gradients keep one byte a value, not the float activations.

The barriers hold XLA to that: it would rather keep the floats and compare them later.
"""

from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sva_jax.rewrite.cpu.barrier import barrier
from sva_jax.rewrite.cpu.window import Window

# Flat or still parts of a video give equal activations, which Winograd's rounding pulls apart. So
# values count as tied when they differ by this share of their channel's largest. Otherwise
# noise would decide which pixel, and which frame, gets the gradient.
_TIE = {4: 1.5e-6, 8: 3e-15}  # by bytes a value: about 13 roundings. 16 bits get no Winograd.


@jax.custom_jvp
def relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


@relu.defjvp
def _relu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = barrier(relu(x))
    y, active = barrier((y, y > 0))
    return y, lax.select(active, dx, lax.full_like(dx, 0))


def max_pool_natively(x: Array, windows: tuple[Window, ...]) -> Array:
    """The plain form, on (B, T, H, W, C)."""
    sizes, strides, padding = zip(Window(1), *windows, Window(1), strict=True)
    return lax.reduce_window(x, -np.inf, lax.max, sizes, strides, padding)


@partial(jax.jit, static_argnames="windows")
def max_pool(x: Array, windows: tuple[Window, ...]) -> Array:
    """Equals `max_pool_natively`, in the form that suits the platform."""

    def axis_by_axis(x: Array) -> Array:
        sample = jnp.abs(lax.stop_gradient(x)[:, ::2, ::5, ::5])
        sample = jnp.where(sample < np.inf, sample, 0)  # the cone pads with -inf
        tolerance = _TIE.get(x.dtype.itemsize, 0) * sample.max(axis=(1, 2, 3), keepdims=True)
        # Width first and time last, so that a tie goes to the first in memory order.
        for axis, window in reversed(list(enumerate(windows, 1))):
            if window != Window(1):
                x = _max_along(barrier(x), tolerance, axis, window)
        return x

    natively = partial(max_pool_natively, windows=windows)
    return lax.platform_dependent(x, cpu=axis_by_axis, default=natively)


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _max_along(x: Array, tolerance: Array, axis: int, window: Window) -> Array:
    return reduce(lax.max, _taps(x, axis, window, -np.inf))


@_max_along.defjvp
def _max_along_jvp(
    axis: int, window: Window, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (x, tolerance), (dx, _) = primals, tangents
    y, x = barrier((_max_along(x, tolerance, axis, window), x))
    good_enough = y - tolerance
    winner = lax.full_like(y, window.size - 1, np.uint8)
    for offset, tap in reversed(list(enumerate(_taps(x, axis, window, -np.inf)[:-1]))):
        winner = lax.select(tap >= good_enough, lax.full_like(winner, offset), winner)
    y, winner = barrier((y, winner))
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
