"""What all the ported networks have in common. They are ordinary Flax, on (B, T, H, W, C)."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from sva_jax.core.pixels import at_least_float32

Colours = tuple[float, ...]
Triple = tuple[int, int, int]
Padding = Literal["SYMMETRIC", "SAME", "VALID"]  # the first is PyTorch's size // 2


class ConvNorm(nn.Module):
    """A convolution without bias, then BatchNorm."""

    features: int
    size: Triple
    strides: Triple = (1, 1, 1)
    padding: Padding = "SYMMETRIC"
    depthwise: bool = False
    epsilon: float = 1e-5
    dtype: Any = jnp.float32
    train: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        conv = nn.Conv(
            self.features,
            self.size,
            self.strides,
            _widths(self.padding, self.size),
            feature_group_count=self.features if self.depthwise else 1,
            use_bias=False,
            dtype=self.dtype,
            kernel_init=nn.initializers.zeros,  # a random start would only be slow to trace
        )
        nn.share_scope(self, conv)  # the kernel is stored beside "norm", not a level below
        norm = nn.BatchNorm(momentum=0.9, epsilon=self.epsilon, dtype=self.dtype, name="norm")
        return norm(conv(x), use_running_average=not self.train)


ConvLayer = Callable[..., ConvNorm]


class Backbone(nn.Module):
    """Pixels in [0, 1] to logits: normalisation, a subclass's `features`, and a linear head."""

    num_classes: int = 400
    mean: Colours = (0.5, 0.5, 0.5)
    std: Colours = (0.5, 0.5, 0.5)
    dtype: Any = jnp.float32

    epsilon: ClassVar[float] = 1e-5  # of BatchNorm

    @nn.compact
    def __call__(self, clips: Array, train: bool = False) -> Array:
        if (colours := clips.shape[-1]) != len(self.mean):
            raise ValueError(
                f"The model takes {len(self.mean)} colour channels, but got {colours}."
            )
        mean, std = np.array([self.mean, self.std], clips.dtype).reshape(2, 1, 1, 1, 1, -1)
        return self.logits((clips - mean) / std, train)

    @property
    def sizes(self) -> dict[str, Any]:
        """The fields of a transformer, which its checkpoint sets. Other networks have none."""
        names = type(self).__annotations__ if hasattr(self, "encoder") else ()
        return {
            name: getattr(self, name)
            for name in names
            if name not in ("name", "parent", "is_sketch")
        }

    @nn.nowrap
    def logits(self, x: Array, train: bool) -> Array:
        conv = partial(ConvNorm, epsilon=self.epsilon, dtype=self.dtype, train=train)
        return nn.Dense(self.num_classes, name="head")(self.features(x, conv))

    @nn.nowrap
    def features(self, x: Array, conv: ConvLayer) -> Array:
        raise NotImplementedError


def max_pool(x: Array, size: Triple, strides: Triple, padding: Padding = "SYMMETRIC") -> Array:
    pooled = nn.max_pool(x, size, strides, _widths(padding, size))
    if not pooled.size:
        raise ValueError(
            f"The clip is too small for this network: a window of {size} does not fit "
            f"a feature map of {x.shape[1:-1]} (time, height, width)."
        )
    return pooled


def mean_features(x: Array, pool: Triple | None = None) -> Array:
    """The mean over time and space, as (B, C) and in at least float32.

    With `pool`, it is the mean over the positions of an average pool, so the edges weigh less.
    Where the map is smaller than the pool, as under a 112-pixel crop, the pool shrinks to fit.
    """
    x = at_least_float32(x)
    if pool is None:
        return x.mean(axis=(1, 2, 3))
    for size in pool:
        length = x.shape[1]
        size = min(size, length)
        weights = np.convolve(np.ones(size), np.ones(length - size + 1)).astype(x.dtype)
        x = jnp.average(x, axis=1, weights=weights)
    return x


def _widths(padding: Padding, size: Triple) -> Any:
    return [(one // 2, one // 2) for one in size] if padding == "SYMMETRIC" else padding
