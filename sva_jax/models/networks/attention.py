"""Scaled dot-product attention, on (batch, tokens, heads, channels)."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

_MANY_TOKENS = 512  # whose weights would be most of a gradient's memory
_FUSED_CHANNELS = range(8, 129, 8)  # of a head: cuDNN's limits


def attend(queries: Array, keys: Array, values: Array, dtype: Any, *, is_causal: bool) -> Array:
    """Only cuDNN's fused kernel uses `dtype`. It never stores the weights, and has no float32."""
    _, count, _, channels = keys.shape
    is_long = count > _MANY_TOKENS
    if is_long and dtype == jnp.bfloat16 and channels in _FUSED_CHANNELS and _has_fused_kernel():
        inputs = (x.astype(dtype) for x in (queries, keys, values))
        fused = jax.nn.dot_product_attention(*inputs, is_causal=is_causal, implementation="cudnn")
        return fused.astype(values.dtype)
    by_heads = partial(_weighted_values, is_causal=is_causal)
    if is_long:
        by_heads = jax.vmap(partial(_head_by_head, by_heads))
    queries, keys, values = (x.swapaxes(1, 2) for x in (queries, keys, values))
    return by_heads(queries * channels**-0.5, keys, values).swapaxes(1, 2)


def _has_fused_kernel() -> bool:
    """On NVIDIA's cards from the A100 on."""
    device = jax.local_devices()[0]
    return "cuda" in device.client.platform_version and float(device.compute_capability) >= 8


def _weighted_values(queries: Array, keys: Array, values: Array, is_causal: bool) -> Array:
    scores = jnp.einsum("...qc,...kc->...qk", queries, keys)
    if is_causal:
        scores = jnp.where(jnp.tri(scores.shape[-1], dtype=bool), scores, -jnp.inf)
    weights = jnp.exp(scores - lax.stop_gradient(scores.max(axis=-1, keepdims=True)))
    return jnp.einsum("...qk,...kc->...qc", weights, values) / weights.sum(axis=-1, keepdims=True)


def _head_by_head(attend: Callable[..., Array], *inputs: Array) -> Array:
    return lax.map(lambda head: jax.checkpoint(attend, prevent_cse=False)(*head), inputs)
