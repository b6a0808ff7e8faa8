"""The mean and variance of each channel over a batch, for BatchNorm in training."""

from math import prod
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from sva_jax.core.pixels import at_least_float32

# In multiply-adds: keeping one output, and passing over it for its moments and their gradients.
_MEASURE_VALUE = 300


class Moments(NamedTuple):
    mean: Float[Array, " C"]
    variance: Float[Array, " C"]


def measure(x: Float[Array, "... C"]) -> Moments:
    x, axes = at_least_float32(x), tuple(range(x.ndim - 1))
    mean = x.mean(axes)
    return Moments(mean, jnp.maximum((x * x).mean(axes) - mean**2, 0))


def predict(x: Float[Array, "... inputs"], matrix: Float[Array, "inputs C"]) -> Moments:
    """Equals `measure(x @ matrix)`, from the covariance of x."""
    x, matrix = at_least_float32(x), at_least_float32(matrix)
    mean = x.mean(tuple(range(x.ndim - 1)))
    covariance = _gram(x) / prod(x.shape[:-1]) - jnp.outer(mean, mean)
    variance = (matrix * _contract(covariance, matrix)).sum(axis=0)
    return Moments(_contract(mean, matrix), jnp.maximum(variance, 0))


def predicting_pays(shape: tuple[int, ...], outputs: int) -> bool:
    """It does where a layer widens few channels, as at the end of a bottleneck."""
    rows, inputs = prod(shape[:-1]), shape[-1]
    predicting = inputs**2 * (2 * rows + 3 * outputs)
    return inputs < outputs and predicting < _MEASURE_VALUE * rows * outputs


@jax.custom_jvp
def _gram(x: Array) -> Array:
    return _contract(x, x)


@_gram.defjvp
def _gram_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """One product, where the product rule would take two."""
    half = _contract(*tangents, *primals)
    return _gram(*primals), half + half.T


def _contract(left: Array, right: Array) -> Array:
    """Sums over all of `right`'s axes but the last, at a precision that a variance survives."""
    axes = tuple(range(right.ndim - 1))
    return jnp.tensordot(left, right, (axes, axes), precision=lax.Precision.HIGHEST)
