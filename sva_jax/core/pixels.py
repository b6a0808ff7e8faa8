"""Clips come as uint8 levels or as floats in [0, 1], and go back as they came."""

import sys
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

LEVELS = 255


def from_tensor(values: Any) -> Any:
    """A PyTorch tensor as a NumPy array, and anything else as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_tensor(values):
        return values
    if values.dtype == torch.bfloat16:  # which NumPy itself lacks
        return values.float().numpy(force=True).astype(jnp.bfloat16)
    return values.numpy(force=True)


def as_clips(clips: ArrayLike) -> Array:
    """Checks the shape and dtype of a batch of clips."""
    clips = from_tensor(clips)
    shape, dtype = np.shape(clips), getattr(clips, "dtype", type(clips).__name__)
    if len(shape) != 5 or 0 in shape:
        hint = " For one clip, pass clip[None]." if len(shape) == 4 else ""
        raise ValueError(f"Clips must have shape (B, T, H, W, C), but have {shape}.{hint}")
    if min(shape[3:]) > 4 and 3 in shape[1:3]:
        layout, axis = ("(B, C, T, H, W)", 1) if shape[1] == 3 else ("(B, T, C, H, W)", 2)
        raise ValueError(
            f"Clips of shape {shape} are channels-first, {layout}, but must be (B, T, H, W, C). "
            f"Pass moveaxis(clips, {axis}, -1), and move it back inside a model that needs that."
        )
    if dtype not in (np.uint8, np.float32, np.float64):
        coarse = str(dtype) in ("float16", "bfloat16")
        hint = " 16-bit floats are too coarse to hold a small change." if coarse else ""
        raise ValueError(f"Clips must be an array of uint8 or float32, not {dtype}.{hint}")
    return jnp.asarray(clips)


def to_unit_range(pixels: Array) -> Array:
    return pixels.astype(jnp.float32) / LEVELS if pixels.dtype == np.uint8 else pixels


def from_unit_range(pixels: Array, dtype: Any) -> Array:
    return jnp.round(pixels * LEVELS).astype(dtype) if dtype == np.uint8 else pixels


def rounded(pixels: Array) -> Array:
    """The nearest 8-bit levels, still in [0, 1]."""
    return jnp.round(pixels * LEVELS) / LEVELS


def straight_through(pixels: Array, changed: Array) -> Array:
    """`changed`, with the gradient of `pixels`."""
    return lax.stop_gradient(changed) + (pixels - lax.stop_gradient(pixels))


def with_frames(clip: Array, frames: Array, pixels: Array) -> Array:
    """The clip with these pixels in these frames. Frame -1 stands for none."""
    return clip.at[frames].set(pixels, mode="drop", wrap_negative_indices=False)


def whole_levels(eps: Any) -> Any:
    """How many 8-bit levels fit in eps. The allowance lets a rounded 2/255 count as 2."""
    return (LEVELS * eps + 0.001) // 1


def at_least_float32(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))
