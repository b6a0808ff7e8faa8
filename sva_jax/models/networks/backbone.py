"""What all the ported networks have in common."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from sva_jax.models.layers import Activations, ConvNorm, max_pool, normalise

Colours = tuple[float, ...]


class Backbone(nn.Module):
    """Pixels in [0, 1] to logits: normalisation, a subclass's `features`, and a linear head."""

    num_classes: int = 400
    mean: Colours = (0.5, 0.5, 0.5)
    std: Colours = (0.5, 0.5, 0.5)
    dtype: Any = jnp.float32
    plain: bool = False

    epsilon: ClassVar[float] = 1e-5  # of BatchNorm

    @nn.compact
    def __call__(self, clips: Activations, train: bool = False) -> Array:
        options = {"epsilon": self.epsilon, "dtype": self.dtype, "plain": self.plain}
        conv = partial(ConvNorm, train=train, **options)
        x = normalise(clips, self.mean, self.std)
        features = self.features(x, conv, partial(max_pool, plain=self.plain))
        return nn.Dense(self.num_classes, name="head")(features)

    @nn.nowrap
    def features(self, x: Activations, conv: "ConvLayer", pool: "PoolLayer") -> Array:
        raise NotImplementedError


ConvLayer = Callable[..., ConvNorm]
PoolLayer = Callable[..., Activations]
