"""The layers that all networks share, on activations of shape (B, T, H, W, C).

A network that touches its activations only through these gets the fast CPU forms and, as a
`Network`, the temporal cone. `plain=True` selects JAX's own operations: the reference.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import field
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sva_jax.core.pixels import at_least_float32
from sva_jax.models.cone import Activations, pointwise, slide, take_steps, whole
from sva_jax.rewrite.cpu import convolution, moments, nonlinear, pooling
from sva_jax.rewrite.cpu.window import Padding, Triple, Window, make_windows

__all__ = [
    "Activations",
    "Conv",
    "ConvNorm",
    "add",
    "concatenate",
    "max_pool",
    "mean_features",
    "normalise",
    "pointwise",
    "relu",
    "take_steps",
    "whole",
]

KEPT = "intermediates"  # the collection of what training keeps for its backward pass
_MOMENTUM = 0.9  # of BatchNorm's running statistics
kernel_calls: ContextVar[int | None] = ContextVar("kernel_calls", default=None)


def convolve_natively(x: Array, kernel: Array, windows: tuple[Window, ...]) -> Array:
    _, strides, padding = zip(*windows, strict=True)
    layout, groups = ("NTHWC", "THWIO", "NTHWC"), x.shape[-1] // kernel.shape[-2]
    return lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=layout, feature_group_count=groups
    )


class Conv(nn.Module):
    """A 3D convolution without bias. Its kernel is laid out (T, H, W, in, out), as Flax's is.

    A `depthwise` one filters each channel by itself, and its kernel has 1 for `in`.
    """

    features: int
    size: Triple
    strides: Triple = (1, 1, 1)
    padding: Padding = "SYMMETRIC"
    dtype: Any = jnp.float32
    plain: bool = False
    depthwise: bool = field(default=False, kw_only=True)

    @nn.compact
    def __call__(self, x: Activations) -> Activations:
        return self._convolve(x, self._kernel(x.shape[-1]))

    @nn.nowrap
    def _kernel(self, inputs: int) -> Array:
        if self.depthwise and self.features != inputs:
            raise ValueError(f"A depthwise layer keeps its {inputs} channels: {self.features}.")
        shape = (*self.size, 1 if self.depthwise else inputs, self.features)
        return self.param("kernel", nn.initializers.he_normal(), shape)

    @nn.nowrap
    def _convolve(self, x: Activations, kernel: Array) -> Activations:
        kernel = kernel.astype(self.dtype)
        windows = make_windows(x.shape[1:-1], self.size, self.strides, self.padding)
        precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
        fast = partial(convolution.convolve, precision=precision, calls=kernel_calls.get())
        convolve = convolve_natively if self.plain else fast
        return slide(
            lambda x, windows: convolve(x.astype(self.dtype), kernel, windows), x, windows, 0
        )


class ConvNorm(Conv):
    """A convolution, then BatchNorm, which uses the batch's own statistics only in training."""

    epsilon: float = 1e-5
    train: bool = False

    @nn.compact
    def __call__(self, x: Activations) -> Activations:
        kernel = self._kernel(x.shape[-1])
        if self.plain or not self.train:
            norm = nn.BatchNorm(
                not self.train,
                momentum=_MOMENTUM,
                epsilon=self.epsilon,
                dtype=self.dtype,
                name="norm",
            )
            return pointwise(norm, self._convolve(x, kernel))
        x, affine = whole(x), _TrainingNorm(self.epsilon, name="norm")
        self.sow(KEPT, "input", x)
        is_pointwise = self.size == self.strides == (1, 1, 1)
        if is_pointwise and moments.predicting_pays(x.shape, self.features):
            scale, shift = affine(moments.predict(x, kernel[0, 0, 0]))
            return (whole(self._convolve(x, kernel * scale)) + shift).astype(self.dtype)
        y = whole(self._convolve(x, kernel))
        self.sow(KEPT, "output", y)
        scale, shift = affine(moments.measure(y))
        return (y * scale + shift).astype(self.dtype)


class _TrainingNorm(nn.Module):
    """`nn.BatchNorm` with the same variables, as a scale and a shift that are left to apply."""

    epsilon: float

    @nn.compact
    def __call__(self, batch: moments.Moments) -> tuple[Array, Array]:
        shape = batch.mean.shape
        for name, start, value in zip(("mean", "var"), (jnp.zeros, jnp.ones), batch, strict=True):
            running = self.variable("batch_stats", name, start, shape)
            if not self.is_initializing():
                running.value = _MOMENTUM * running.value + (1 - _MOMENTUM) * value
        scale = self.param("scale", nn.initializers.ones, shape)
        scale = scale * lax.rsqrt(batch.variance + self.epsilon)
        return scale, self.param("bias", nn.initializers.zeros, shape) - batch.mean * scale


def max_pool(
    x: Activations,
    size: Triple,
    strides: Triple = (1, 1, 1),
    padding: Padding = "SYMMETRIC",
    *,
    plain: bool = False,
) -> Activations:
    """Max pooling. In a tie the whole gradient goes to the first of the equals, as in PyTorch."""

    def pool(x: Array, windows: tuple[Window, ...]) -> Array:
        windows = (Window(1), *windows, Window(1))
        if plain:
            return lax.reduce_window(x, -np.inf, lax.max, *zip(*windows, strict=True))
        return pooling.max_pool(x, windows)

    return slide(pool, x, make_windows(x.shape[1:-1], size, strides, padding), -np.inf)


def relu(x: Activations) -> Activations:
    return pointwise(nonlinear.relu, x)


def add(x: Activations, y: Activations) -> Activations:
    return pointwise(jnp.add, x, y)


def concatenate(branches: Sequence[Activations]) -> Activations:
    """Joins the branches' channels."""
    return pointwise(lambda *arrays: jnp.concatenate(arrays, axis=-1), *branches)


def normalise(x: Activations, mean: Sequence[float], std: Sequence[float]) -> Activations:
    """(x - mean) / std for each colour."""
    if x.shape[-1] != len(mean):
        raise ValueError(f"The model takes {len(mean)} colour channels, but got {x.shape[-1]}.")

    def per_colour(values: Sequence[float], like: Array) -> np.ndarray:
        return np.reshape(values, (1, 1, 1, 1, -1)).astype(like.dtype)

    return pointwise(lambda x: (x - per_colour(mean, x)) / per_colour(std, x), x)


def mean_features(x: Activations, pool: Triple | None = None) -> Array:
    """The mean over time and space, as (B, C) and in at least float32.

    With `pool`, it is the mean over the positions of an average pool, so the edges weigh less.
    Where the map is smaller than the pool, as under a 112-pixel crop, the pool shrinks to fit.
    """
    x = at_least_float32(whole(x))
    if pool is None:
        return x.mean(axis=(1, 2, 3))
    for size in pool:
        length = x.shape[1]
        size = min(size, length)
        weights = np.convolve(np.ones(size), np.ones(length - size + 1)).astype(x.dtype)
        x = jnp.average(x, axis=1, weights=weights)
    return x
