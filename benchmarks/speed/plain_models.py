"""Models as a researcher would write them. None uses the project's code."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

CLASSES = 10
WIDTHS = (32, 64, 128, 128)


class CNN3D(nn.Module):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        for layer, width in enumerate(WIDTHS):
            x = nn.Conv(width, (3, 3, 3), (1, 2, 2) if layer == 0 else 1)(x)
            x = nn.relu(nn.BatchNorm(use_running_average=True)(x))
            window = (2, 2, 2) if layer else (1, 2, 2)
            x = nn.max_pool(x, window, window)
        return nn.Dense(CLASSES)(x.mean(axis=(1, 2, 3)))


class ChannelsFirstCNN3D(nn.Module):
    """The same network in PyTorch's and Equinox's layout."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = jnp.moveaxis(x, -1, 1)
        for layer, width in enumerate(WIDTHS):
            shape, start = (width, x.shape[1], 3, 3, 3), nn.initializers.he_normal(1, 0)
            kernel = self.param(f"kernel{layer}", start, shape)
            x = lax.conv(x, kernel, (1, 2, 2) if layer == 0 else (1, 1, 1), "SAME")
            x = nn.relu(nn.BatchNorm(use_running_average=True, axis=1)(x))
            window = (1, 1, 2 if layer else 1, 2, 2)
            x = lax.reduce_window(x, -jnp.inf, lax.max, window, window, "VALID")
        return nn.Dense(CLASSES)(x.mean(axis=(2, 3, 4)))


class FrameCNN(nn.Module):
    """A 2D network on each frame, and an LSTM over their features."""

    @nn.compact
    def __call__(self, clips: Array) -> Array:
        x = lax.collapse(clips, 0, 2)
        for width in WIDTHS:
            x = nn.relu(nn.GroupNorm(8)(nn.Conv(width, (3, 3))(x)))
            x = nn.max_pool(x, (2, 2), (2, 2))
        features = x.mean(axis=(1, 2)).reshape(*clips.shape[:2], -1)
        return nn.Dense(CLASSES)(nn.RNN(nn.LSTMCell(64))(features).mean(axis=1))


class ShiftCNN(nn.Module):
    """A 2D residual network whose branches move some channels a step in time, as TSM's do."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for width in WIDTHS[:3]:
            x = nn.relu(nn.Conv(width, (3, 3), 2)(x))
            early, late, rest = jnp.split(x, [width // 8, width // 4], axis=-1)
            early = jnp.zeros_like(early).at[:, :-1].set(early[:, 1:])
            late = jnp.zeros_like(late).at[:, 1:].set(late[:, :-1])
            x = nn.relu(x + nn.Conv(width, (3, 3))(jnp.concatenate([early, late, rest], axis=-1)))
        return nn.Dense(CLASSES)(x.mean(axis=(1, 2, 3)))


class _Block(nn.Module):
    @nn.compact
    def __call__(self, x: Array, _: None) -> tuple[Array, None]:
        x += nn.MultiHeadDotProductAttention(num_heads=3)(nn.LayerNorm()(x))
        hidden = nn.gelu(nn.Dense(4 * x.shape[-1])(nn.LayerNorm()(x)))
        return x + nn.Dense(x.shape[-1])(hidden), None


class FrameViT(nn.Module):
    """A vision transformer on each frame, scanned over its layers, and the mean over time."""

    @nn.compact
    def __call__(self, clips: Array) -> Array:
        width, start = 96, nn.initializers.normal(0.02)
        x = nn.Conv(width, (8, 8), 8)(lax.collapse(clips, 0, 2))
        x = x.reshape(len(x), -1, width)
        x = jnp.concatenate([jnp.tile(self.param("class", start, width), (len(x), 1, 1)), x], 1)
        x += self.param("positions", start, (1, *x.shape[1:]))
        layers = nn.scan(_Block, {"params": 0}, split_rngs={"params": True}, length=4)
        features = nn.LayerNorm()(layers()(x, None)[0][:, 0])
        return nn.Dense(CLASSES)(features.reshape(*clips.shape[:2], -1).mean(axis=1))
