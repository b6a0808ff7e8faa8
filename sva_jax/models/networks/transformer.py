"""The transformer block that the ported transformers share. Tokens are (..., count, width).

Only the operands of the linear layers and of fused attention have the module's dtype. All else
stays in float32.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from sva_jax.models.networks.attention import attend

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {  # by their names in transformers
    "gelu": lambda x: x * (1 + lax.erf(x * 0.5**0.5)) / 2,
    "gelu_new": partial(nn.gelu, approximate=True),
    "gelu_pytorch_tanh": partial(nn.gelu, approximate=True),
    "quick_gelu": lambda x: x * nn.sigmoid(1.702 * x),
    "relu": nn.relu,
    "silu": nn.silu,
}


class Stack(NamedTuple):
    """The sizes of a stack of blocks."""

    depth: int = 12
    width: int = 768
    heads: int = 12
    mlp_width: int = 3072
    activation: str = "gelu"
    epsilon: float = 1e-5  # of LayerNorm
    has_bias: bool = True  # in the queries and values. Softmax would cancel one in the keys


def layer_norm(epsilon: float, name: str | None = None) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)


def learned(module: nn.Module, name: str, *shape: int) -> Array:
    """Checkpoints give all values. A random start would only be slow to trace."""
    return module.param(name, nn.initializers.zeros, shape)


class Linear(nn.Module):
    """Maps the last `rank` axes to `features`."""

    features: int
    dtype: Any
    has_bias: bool = True
    rank: int = 1

    @nn.compact
    def __call__(self, x: Array) -> Array:
        outer, inner = x.shape[: -self.rank], x.shape[-self.rank :]
        kernel = learned(self, "kernel", *inner, self.features).reshape(-1, self.features)
        x = x.reshape(-1, prod(inner))
        operands = (
            one.astype(jnp.bfloat16 if self.dtype == jnp.bfloat16 else x.dtype)
            for one in (x, kernel)
        )
        y = jnp.dot(*operands, preferred_element_type=x.dtype)
        y = y + learned(self, "bias", self.features) if self.has_bias else y
        return y.reshape(*outer, self.features)


class Attention(nn.Module):
    """Normalises the tokens, and lets them attend to each other, or else to `context`."""

    sizes: Stack
    dtype: Any
    is_causal: bool = False

    @nn.compact
    def __call__(self, x: Array, context: Array | None = None) -> Array:
        sizes, linear = self.sizes, partial(Linear, self.sizes.width, self.dtype)
        x = layer_norm(sizes.epsilon, "norm")(x)
        context = x if context is None else context

        def by_head(x: Array) -> Array:
            heads = sizes.heads, sizes.width // sizes.heads
            return x.reshape(prod(x.shape[:-2]), x.shape[-2], *heads)

        queries = by_head(linear(sizes.has_bias, name="query")(x))
        keys = by_head(linear(False, name="key")(context))
        values = by_head(linear(sizes.has_bias, name="value")(context))
        mixed = attend(queries, keys, values, self.dtype, is_causal=self.is_causal)
        return linear(name="out")(mixed.reshape(x.shape))


class Block(nn.Module):
    """Attention and then an MLP, each with LayerNorm before it and a shortcut around it."""

    sizes: Stack
    dtype: Any
    is_causal: bool = False

    def setup(self) -> None:
        self.attention = Attention(self.sizes, self.dtype, self.is_causal)
        self.norm = layer_norm(self.sizes.epsilon)
        self.up = Linear(self.sizes.mlp_width, self.dtype)
        self.down = Linear(self.sizes.width, self.dtype)

    def __call__(self, x: Array, context: Array | None = None) -> Array:
        return self.feed_forward(self.attend(x, context))

    def attend(self, x: Array, context: Array | None = None) -> Array:
        return x + self.attention(x, context)

    def feed_forward(self, x: Array) -> Array:
        flat = self.norm(x.reshape(-1, x.shape[-1]))
        activation = jax.checkpoint(ACTIVATIONS[self.sizes.activation])  # so it keeps one array
        return x + self.down(activation(self.up(flat))).reshape(x.shape)


def blocks(sizes: Stack, dtype: Any, name: str = "block", **options: Any) -> list[Block]:
    return [Block(sizes, dtype, name=f"{name}{n}", **options) for n in range(sizes.depth)]


def patches(clips: Array, expected: tuple[int, int], side: int, frames: int = 1) -> Array:
    """(B, time, patch, frames, side, side, C), for a network made for `expected` (length, crop)."""
    batch, length, height, width, colours = clips.shape
    if (length, height, width) != (*expected, expected[1]):
        raise ValueError(
            f"This transformer takes {expected[0]} frames of {expected[1]} x {expected[1]} pixels, "
            f"but got {length} of {height} x {width}."
        )
    steps, across = length // frames, width // side
    clips = clips[:, : steps * frames, : across * side, : across * side]
    tiles = clips.reshape(batch, steps, frames, across, side, across, side, colours)
    tiles = tiles.transpose(0, 1, 3, 5, 2, 4, 6, 7)
    return tiles.reshape(batch, steps, across**2, frames, side, side, colours)


def after(token: Array, x: Array) -> Array:
    """The tokens x, with one more before them."""
    return jnp.concatenate([jnp.broadcast_to(token, (*x.shape[:-2], 1, x.shape[-1])), x], axis=-2)
