"""TimeSformer (Bertasius et al., ICML 2021): attention over time, and then over space."""

import jax.numpy as jnp
from jax import Array

from sva_jax.models.networks.backbone import Backbone, ConvLayer
from sva_jax.models.networks.transformer import (
    Attention,
    Linear,
    Stack,
    after,
    blocks,
    layer_norm,
    learned,
    patches,
)

_BASE = Stack(epsilon=1e-6)


class TimeSformer(Backbone):
    frames: int = 8
    crop: int = 224
    patch: int = 16
    encoder: Stack = _BASE

    def features(self, x: Array, conv: ConvLayer) -> Array:
        sizes, width = self.encoder, self.encoder.width
        x = patches(x, (self.frames, self.crop), self.patch)[:, :, :, 0]
        x = Linear(width, self.dtype, rank=3, name="patches")(x)  # (B, T, patch, width)
        places = learned(self, "places", 1 + x.shape[2], width)
        x += places[1:] + learned(self, "times", self.frames, width)[:, None]
        # Every frame has a copy of the class token, and the copies are averaged in each block.
        x = after(learned(self, "class_token", width) + places[0], x)
        for n, block in enumerate(blocks(sizes, self.dtype)):
            token, x = x[:, :, :1], x[:, :, 1:]
            over_time = Attention(sizes, self.dtype, name=f"time{n}")(x.swapaxes(1, 2))
            x += Linear(width, self.dtype, name=f"after_time{n}")(over_time).swapaxes(1, 2)
            x = block.attend(jnp.concatenate([token, x], axis=2))
            token = x[:, :, :1].mean(axis=1, keepdims=True)
            is_last = n == sizes.depth - 1  # after which only the class token is read
            x = block.feed_forward(token if is_last else after(token, x[:, :, 1:]))
        return layer_norm(sizes.epsilon, "norm")(x[:, 0, 0])
