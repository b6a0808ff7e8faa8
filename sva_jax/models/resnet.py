"""R3D (Tran et al., CVPR 2018), laid out as torchvision's `r3d_18`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from sva_jax.models.layers import Activations, ConvNorm, add, normalise, relu, whole

KINETICS_MEAN = (0.43216, 0.394666, 0.37645)
KINETICS_STD = (0.22803, 0.22145, 0.216989)


class ResidualBlock(nn.Module):
    conv: Callable[..., ConvNorm]
    features: int
    stride: int

    @nn.compact
    def __call__(self, x: Activations) -> Activations:
        strides = (self.stride,) * 3
        y = relu(self.conv(self.features, (3, 3, 3), strides, name="conv1")(x))
        y = self.conv(self.features, (3, 3, 3), name="conv2")(y)
        if x.shape[-1] != self.features or self.stride != 1:
            x = self.conv(self.features, (1, 1, 1), strides, name="downsample")(x)
        return relu(add(x, y))


class R3D(nn.Module):
    """Pixels in [0, 1] to logits. The defaults give R3D-18."""

    num_classes: int = 400
    widths: tuple[int, ...] = (64, 128, 256, 512)
    blocks_per_stage: int = 2
    mean: tuple[float, ...] = KINETICS_MEAN
    std: tuple[float, ...] = KINETICS_STD
    dtype: Any = jnp.float32
    plain: bool = False

    @nn.compact
    def __call__(self, clips: Activations, train: bool = False) -> Array:
        conv = partial(ConvNorm, dtype=self.dtype, plain=self.plain, train=train)
        x = normalise(clips, self.mean, self.std)
        x = relu(conv(self.widths[0], (3, 7, 7), (1, 2, 2), name="stem")(x))
        for stage, width in enumerate(self.widths, 1):
            for block in range(self.blocks_per_stage):
                stride = 2 if stage > 1 and block == 0 else 1
                x = ResidualBlock(conv, width, stride, name=f"layer{stage}_{block}")(x)
        features = whole(x).mean(axis=(1, 2, 3), dtype=jnp.promote_types(self.dtype, jnp.float32))
        return nn.Dense(self.num_classes, name="head")(features)
