"""Inception I3D (Carreira and Zisserman, CVPR 2017), with DeepMind's layer names."""

from functools import partial
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from sva_jax.models.networks.backbone import Backbone, ConvLayer, max_pool, mean_features

# Each stage opens with a max pool (size, strides). A block's widths are those of: the 1x1x1
# branch; the reduction and the 3x3x3 of two more branches; the projection after pooling.
_STAGES = {
    ((1, 3, 3), (1, 2, 2)): {
        "Mixed_3b": (64, 96, 128, 16, 32, 32),
        "Mixed_3c": (128, 128, 192, 32, 96, 64),
    },
    ((3, 3, 3), (2, 2, 2)): {
        "Mixed_4b": (192, 96, 208, 16, 48, 64),
        "Mixed_4c": (160, 112, 224, 24, 64, 64),
        "Mixed_4d": (128, 128, 256, 24, 64, 64),
        "Mixed_4e": (112, 144, 288, 32, 64, 64),
        "Mixed_4f": (256, 160, 320, 32, 128, 128),
    },
    ((2, 2, 2), (2, 2, 2)): {
        "Mixed_5b": (256, 160, 320, 32, 128, 128),
        "Mixed_5c": (384, 192, 384, 48, 128, 128),
    },
}
_HEAD_POOL = (2, 7, 7)


class InceptionBlock(nn.Module):
    conv: ConvLayer
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def unit(x: Array, features: int, size: int, name: str) -> Array:
            return nn.relu(self.conv(features, (size, size, size), name=name)(x))

        b0, b1a, b1b, b2a, b2b, b3b = self.widths
        return jnp.concatenate([
            unit(x, b0, 1, "b0"),
            unit(unit(x, b1a, 1, "b1a"), b1b, 3, "b1b"),
            unit(unit(x, b2a, 1, "b2a"), b2b, 3, "b2b"),
            unit(max_pool(x, (3, 3, 3), (1, 1, 1), "SAME"), b3b, 1, "b3b"),
        ], axis=-1)  # fmt: skip


class InceptionI3D(Backbone):
    epsilon: ClassVar = 1e-3

    def features(self, x: Array, conv: ConvLayer) -> Array:
        conv = partial(conv, padding="SAME")
        x = conv(64, (7, 7, 7), (2, 2, 2), name="Conv3d_1a_7x7")(x)
        x = nn.relu(
            max_pool(x, (1, 3, 3), (1, 2, 2), "SAME")
        )  # they commute; this order is cheaper
        x = nn.relu(conv(64, (1, 1, 1), name="Conv3d_2b_1x1")(x))
        x = nn.relu(conv(192, (3, 3, 3), name="Conv3d_2c_3x3")(x))
        for (size, strides), blocks in _STAGES.items():
            x = max_pool(x, size, strides, "SAME")
            for name, widths in blocks.items():
                x = InceptionBlock(conv, widths, name=name)(x)
        return mean_features(x, _HEAD_POOL)
