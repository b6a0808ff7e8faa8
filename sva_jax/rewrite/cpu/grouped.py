"""A grouped convolution, as one depthwise convolution or as a few dense ones."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from sva_jax.rewrite.cpu.window import Window

_NARROWEST = 32  # channels. A product with fewer takes as long, so small groups are bundled.
_MOST_BUNDLES = 8  # each is compiled by itself


def convolve(
    form: Callable[..., Array], x: Array, kernel: Array, windows: tuple[Window, ...]
) -> Array:
    """Any number of groups, through a `form` that knows only dense and depthwise kernels."""
    channels, (*taps, inputs, outputs) = x.shape[-1], kernel.shape
    groups = channels // inputs
    if groups == 1 or groups == channels == outputs:
        return form(x, kernel, windows)
    if inputs == 1:
        return form(x.repeat(outputs // channels, axis=-1), kernel, windows)

    most = max(1, min(_MOST_BUNDLES, channels // _NARROWEST))
    bundles = max(count for count in range(1, most + 1) if groups % count == 0)
    size = groups // bundles
    is_own = np.eye(size, dtype=bool).repeat(inputs, axis=0).repeat(outputs // groups, axis=1)
    is_own = is_own.reshape(*[1] * len(taps), *is_own.shape)
    parts = zip(jnp.split(x, bundles, axis=-1), jnp.split(kernel, bundles, axis=-1), strict=True)
    results = [
        form(part, jnp.where(is_own, jnp.tile(filters, (size, 1)), 0), windows)
        for part, filters in parts
    ]
    return jnp.concatenate(results, axis=-1)
