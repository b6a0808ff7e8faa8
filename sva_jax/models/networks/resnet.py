"""The single-pathway ResNets. Where ReLU and pooling meet, pooling goes first: it is cheaper."""

from typing import ClassVar

import flax.linen as nn
from jax import Array

from sva_jax.models.networks import residual
from sva_jax.models.networks.backbone import Backbone, ConvLayer, Triple, max_pool, mean_features
from sva_jax.models.networks.residual import block_strides, stage

WIDTHS = (64, 128, 256, 512)


class R3D(Backbone):
    """R3D-18 (Tran et al., CVPR 2018), as torchvision's `r3d_18`."""

    widths: tuple[int, ...] = WIDTHS
    blocks_per_stage: int = 2

    def features(self, x: Array, conv: ConvLayer) -> Array:
        x = nn.relu(conv(self.widths[0], (3, 7, 7), (1, 2, 2), name="stem")(x))
        for number, width in enumerate(self.widths, 1):
            strides = block_strides(number, self.blocks_per_stage)
            x = stage(conv, x, [residual.basic(width, s) for s in strides], f"layer{number}")
        return mean_features(x)


class R2Plus1D(Backbone):
    """R(2+1)D-18, from the same paper, as torchvision's `r2plus1d_18`."""

    def features(self, x: Array, conv: ConvLayer) -> Array:
        x = nn.relu(conv(45, (1, 7, 7), (1, 2, 2), name="stem")(x))
        x = nn.relu(conv(64, (3, 1, 1), name="stem_time")(x))
        for number, width in enumerate(WIDTHS, 1):
            blocks = zip((x.shape[-1], width), block_strides(number, 2), strict=True)
            branches = [residual.factorised(inputs, width, stride) for inputs, stride in blocks]
            x = stage(conv, x, branches, f"layer{number}")
        return mean_features(x)


class ResNetI3D(Backbone):
    """I3D on a ResNet-50 (Wang et al., CVPR 2018). The defaults are GluonCV's."""

    time_stride: int = 2  # of the stem, and again of its pool
    head_pool: Triple | None = None

    # For each block of each stage, the size in time of its first convolution.
    time_sizes: ClassVar = ((3, 3, 3), (3, 1, 3, 1), (3, 1, 3, 1, 3, 1), (1, 3, 1))

    def features(self, x: Array, conv: ConvLayer) -> Array:
        # The pool is one step long, so its stride only drops steps, which the stem can skip.
        x = conv(64, (5, 7, 7), (self.time_stride**2, 2, 2), name="stem")(x)
        x = nn.relu(max_pool(x, (1, 3, 3), (1, 2, 2)))
        for number, (width, sizes) in enumerate(zip(WIDTHS, self.time_sizes, strict=True), 1):
            blocks = zip(sizes, block_strides(number, len(sizes)), strict=True)
            branches = [residual.bottleneck(width, size, stride) for size, stride in blocks]
            x = stage(conv, x, branches, f"layer{number}")
            if number == 1:
                x = max_pool(x, (2, 1, 1), (2, 1, 1), "VALID")
        return mean_features(x, self.head_pool)


class IRCSN(Backbone):
    """ir-CSN-152 (Tran et al., ICCV 2019), as GluonCV's."""

    epsilon: ClassVar = 1e-3
    depths: ClassVar = (3, 8, 36, 3)

    def features(self, x: Array, conv: ConvLayer) -> Array:
        x = conv(64, (3, 7, 7), (1, 2, 2), name="stem")(x)
        x = nn.relu(max_pool(x, (1, 3, 3), (1, 2, 2)))
        for number, (width, depth) in enumerate(zip(WIDTHS, self.depths, strict=True), 1):
            branches = [residual.channel_separated(width, s) for s in block_strides(number, depth)]
            x = stage(conv, x, branches, f"layer{number}")
        return mean_features(x)
