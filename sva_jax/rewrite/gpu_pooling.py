"""Max pooling for a GPU, where XLA's own gradient keeps an int32 for each axis, and scatters."""

import itertools
from functools import partial

import jax
import numpy as np
from jax import Array, lax

from sva_jax.rewrite.cpu.window import Window

WIDEST = 3  # on each of two axes: XLA makes one kernel of 9 taps, and splits one of 16


def max_pool(x: Array, windows: tuple[Window, ...]) -> Array:
    """The last axes come first, so that a tie goes to the first value in memory order."""
    pooled = [axis for axis, window in enumerate(windows) if window != Window(1)]
    for pair in itertools.batched(reversed(pooled), 2, strict=False):
        x = _max(x, tuple(one if axis in pair else Window(1) for axis, one in enumerate(windows)))
    return x


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _max(x: Array, windows: tuple[Window, ...]) -> Array:
    return lax.reduce_window(x, np.array(-np.inf, x.dtype), lax.max, *zip(*windows, strict=True))


@_max.defjvp
def _max_jvp(
    windows: tuple[Window, ...], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    y, *others = _taps(primals[0], windows, -np.inf)
    winner = lax.full_like(y, 0, np.uint8)
    for place, tap in enumerate(others, start=1):
        winner, y = lax.select(tap > y, lax.full_like(winner, place), winner), lax.max(y, tap)
    y, winner = lax.optimization_barrier((y, winner))
    return y, lax.select_n(winner, *_taps(tangents[0], windows, 0))


def _taps(x: Array, windows: tuple[Window, ...], fill: float) -> list[Array]:
    """For each place within the window, the inputs at that place of every position."""
    sizes, strides, padding = zip(*windows, strict=True)
    x = lax.pad(x, np.array(fill, x.dtype), [(before, after, 0) for before, after in padding])
    reach = np.subtract(x.shape, sizes) + 1
    return [lax.slice(x, start, (start + reach).tolist(), strides) for start in np.ndindex(sizes)]
