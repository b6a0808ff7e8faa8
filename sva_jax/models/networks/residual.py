"""The residual block that all the ResNets share, and the recipes for its branch."""

from collections.abc import Iterable
from typing import NamedTuple

import flax.linen as nn
import numpy as np
from jax import Array

from sva_jax.models.networks.backbone import ConvLayer, Triple

_UNSTRIDED = (1, 1, 1)


class Layer(NamedTuple):
    features: int
    size: Triple
    strides: Triple = _UNSTRIDED
    depthwise: bool = False


Branch = tuple[Layer, ...]


def basic(width: int, stride: int) -> Branch:
    return Layer(width, (3, 3, 3), (stride, stride, stride)), Layer(width, (3, 3, 3))


def factorised(inputs: int, width: int, stride: int) -> Branch:
    """Space and then time, twice. The middle width keeps a full 3D layer's number of weights."""
    middle = 27 * inputs * width // (9 * inputs + 3 * width)
    return (
        Layer(middle, (1, 3, 3), (1, stride, stride)),
        Layer(width, (3, 1, 1), (stride, 1, 1)),
        Layer(middle, (1, 3, 3)),
        Layer(width, (3, 1, 1)),
    )


def bottleneck(width: int, time_size: int, stride: int) -> Branch:
    return (
        Layer(width, (time_size, 1, 1)),
        Layer(width, (1, 3, 3), (1, stride, stride)),
        Layer(4 * width, (1, 1, 1)),
    )


def channel_separated(width: int, stride: int) -> Branch:
    return (
        Layer(width, (1, 1, 1)),
        Layer(width, (3, 3, 3), (stride, stride, stride), depthwise=True),
        Layer(4 * width, (1, 1, 1)),
    )


class ResidualBlock(nn.Module):
    """relu(x + branch(x)), with x projected wherever the branch changes its shape."""

    conv: ConvLayer
    branch: Branch

    @nn.compact
    def __call__(self, x: Array) -> Array:
        y = x
        for number, layer in enumerate(self.branch, 1):
            y = self.conv(**layer._asdict(), name=f"conv{number}")(nn.relu(y) if number > 1 else y)
        strides = tuple(np.prod([layer.strides for layer in self.branch], axis=0).tolist())
        if x.shape[-1] != y.shape[-1] or strides != _UNSTRIDED:
            x = self.conv(y.shape[-1], (1, 1, 1), strides, name="downsample")(x)
        return nn.relu(x + y)


def stage(conv: ConvLayer, x: Array, branches: Iterable[Branch], name: str) -> Array:
    """One block for each branch, named `name_0` and so on. Call it inside a compact module."""
    for block, branch in enumerate(branches):
        x = ResidualBlock(conv, branch, name=f"{name}_{block}")(x)
    return x


def block_strides(stage_number: int, blocks: int) -> list[int]:
    """Every stage but the first opens by halving the map."""
    return [2 if stage_number > 1 else 1] + [1] * (blocks - 1)
