"""VideoMAE's classifier (Tong et al., NeurIPS 2022): a plain ViT on tubes of a few frames."""

import numpy as np
from jax import Array

from sva_jax.models.networks.backbone import Backbone, ConvLayer
from sva_jax.models.networks.transformer import Linear, Stack, blocks, layer_norm, patches

_BASE = Stack(epsilon=1e-12)


class VideoMAE(Backbone):
    frames: int = 16
    crop: int = 224
    patch: int = 16
    tube: int = 2  # frames
    encoder: Stack = _BASE
    pools: bool = True  # whether the head takes the mean of the tokens, rather than the first

    def features(self, x: Array, conv: ConvLayer) -> Array:
        sizes, tubes = self.encoder, patches(x, (self.frames, self.crop), self.patch, self.tube)
        x = Linear(sizes.width, self.dtype, rank=4, name="patches")(tubes)
        x = x.reshape(len(x), -1, sizes.width)
        x += _sinusoids(*x.shape[1:])
        for block in blocks(sizes, self.dtype):
            x = block(x)
        if self.pools:
            return layer_norm(1e-5, "pooled_norm")(x.mean(axis=1))
        return layer_norm(sizes.epsilon, "norm")(x[:, 0])


def _sinusoids(count: int, width: int) -> np.ndarray:
    channels = np.arange(width)
    angles = np.arange(count)[:, None] / 10_000 ** (channels // 2 * 2 / width)
    return np.where(channels % 2, np.cos(angles), np.sin(angles)).astype(np.float32)
