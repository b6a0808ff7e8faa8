"""SlowFast 8 x 8 (Feichtenhofer et al., ICCV 2019). Both pathways come from the one clip."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from sva_jax.models.networks.backbone import Backbone, ConvLayer, max_pool, mean_features
from sva_jax.models.networks.residual import block_strides, bottleneck, stage
from sva_jax.models.networks.resnet import WIDTHS

_FAST_RATE = 4  # the fast pathway has this many times the frames,
_FAST_THINNING = 8  # and this many times fewer channels
_SLOW_TIME_SIZES = (1, 1, 3, 3)


class SlowFast(Backbone):
    """The defaults give GluonCV's ResNet-50."""

    depths: tuple[int, ...] = (3, 4, 6, 3)
    lateral_size: int = 7
    # PyTorchVideo spreads the slow frames from the first to the last, and ends in a fixed pool.
    as_pytorchvideo: bool = False

    def features(self, x: Array, conv: ConvLayer) -> Array:
        def stem(x: Array, width: int, time_size: int, name: str) -> Array:
            x = conv(width, (time_size, 7, 7), (1, 2, 2), name=name)(x)
            return nn.relu(max_pool(x, (1, 3, 3), (1, 2, 2)))

        slow = stem(x[:, self._slow_frames(x.shape[1])], 64, 1, "slow_stem")
        fast = stem(x, 64 // _FAST_THINNING, 5, "fast_stem")
        stages = zip(WIDTHS, self.depths, _SLOW_TIME_SIZES, strict=True)
        for number, (width, depth, time_size) in enumerate(stages, 1):
            shape = (self.lateral_size, 1, 1), (_FAST_RATE, 1, 1)
            lateral = nn.relu(conv(2 * fast.shape[-1], *shape, name=f"lateral{number}")(fast))
            strides = block_strides(number, depth)
            slow_branches = [bottleneck(width, time_size, stride) for stride in strides]
            fast_branches = [bottleneck(width // _FAST_THINNING, 3, stride) for stride in strides]
            slow = stage(
                conv, jnp.concatenate([slow, lateral], axis=-1), slow_branches, f"slow{number}"
            )
            fast = stage(conv, fast, fast_branches, f"fast{number}")

        pools = ((8, 7, 7), (32, 7, 7)) if self.as_pytorchvideo else (None, None)
        return jnp.concatenate([*map(mean_features, (slow, fast), pools, strict=True)], axis=-1)

    def _slow_frames(self, length: int) -> np.ndarray:
        frames = np.arange(0, length, _FAST_RATE)
        if self.as_pytorchvideo:
            return np.arange(len(frames)) * (length - 1) // max(len(frames) - 1, 1)
        return frames
