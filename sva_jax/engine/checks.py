"""What makes an input invalid. Known values raise; traced ones turn into a status."""

from collections.abc import Callable, Iterator
from functools import reduce
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sva_jax.core.pixels import as_clips, from_tensor, whole_levels
from sva_jax.engine.classifier import Classifier

Rules = Iterator[tuple[Any, Callable[[], str]]]  # verdicts, each with the message for failing it

_ROUNDING_NOISE = 1e-6


class Batch(NamedTuple):
    """The inputs that differ from clip to clip."""

    clips: Array
    labels: Array
    targets: Array | None
    keys: Array
    eps: Array
    masks: Array | None = None  # of frames
    pixel_masks: Array | None = None  # (B, T, H or 1, W or 1, 1)
    counts: Array | None = None  # of frames that may change, where that is not static


def check_inputs(
    model: Classifier,
    clips: ArrayLike,
    labels: ArrayLike,
    targets: ArrayLike | None,
    key: Array | None,
    eps: ArrayLike,
    pixel_mask: ArrayLike | None,
    top_k: int,
    masks: ArrayLike | None = None,
) -> Batch:
    """Raises on any fault that can be seen before running, and gives each clip a key."""
    check_model(model)
    clips = as_clips(clips)
    if key is None and model.random:
        raise ValueError("This model is random, so it needs a key.")
    batch = Batch(
        clips,
        _one_class_a_clip("labels", labels, len(clips)),
        None if targets is None else _one_class_a_clip("targets", targets, len(clips)),
        _one_key_a_clip(jax.random.key(0) if key is None else key, len(clips)),
        _one_eps_a_clip(eps, len(clips)),
        None if masks is None else _one_flag_a_frame(masks, clips.shape[:2]),
        None if pixel_mask is None else _one_flag_a_pixel(pixel_mask, clips.shape[:4]),
    )
    one_clip = jax.ShapeDtypeStruct((1, *clips.shape[1:]), clips.dtype)
    classes = jax.eval_shape(Classifier.__call__, model, one_clip, jax.random.key(0)).shape[1]
    if classes < 2:
        raise ValueError("The model gives one logit. For two classes, return [0, that logit].")
    check_count("top_k", top_k, 1)
    if top_k >= classes:
        raise ValueError(f"top_k must be under the model's {classes} classes, but is {top_k}.")
    _enforce(_rules(batch, classes))
    return batch


def check_model(model: Any) -> None:
    if not isinstance(model, Classifier):
        raise TypeError(f"{how_to_wrap(model)}; got {type(model).__name__}.")


def how_to_wrap(model: Any) -> str:
    if any(kind.__module__ == "torch.nn.modules.module" for kind in type(model).__mro__):
        return "Wrap a PyTorch module as sva_jax.from_torch(module, mean=..., std=...)"
    return "Wrap the model as Classifier(apply_fn, params)"


def check_count(name: str, value: Any, low: int, high: float = np.inf) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a Python int (it is static), but is {value!r}.")
    if not low <= int(value) <= high:
        bounds = f"at least {low}" if high == np.inf else f"from {low} to the clip's {high} frames"
        raise ValueError(f"{name} must be {bounds}, but is {value}.")


def check_eps(eps: float, dtype: Any) -> None:
    _enforce(_eps_rules(np.asarray(eps), dtype))


def is_valid(one_clip: Batch, classes: int) -> Array:
    return reduce(jnp.logical_and, (is_fine for is_fine, _ in _rules(one_clip, classes)))


def _enforce(rules: Rules) -> None:
    # Under a user's jit, even operations on known values are traced, unless told otherwise.
    with jax.ensure_compile_time_eval():
        for is_fine, explain in rules:
            if not isinstance(is_fine, jax.core.Tracer) and not is_fine:
                raise ValueError(explain())


def _eps_rules(eps: Any, dtype: Any) -> Rules:
    def rule(is_fine: Any, message: str) -> tuple[Any, Callable[[], str]]:
        return is_fine.all(), lambda: message.format(eps.ravel()[is_fine.argmin()])

    yield rule(
        (eps >= 0) & (eps <= 1),
        "eps is a share of the pixel range, from 0 to 1 (such as 2/255), but is {:g}.",
    )
    if dtype == np.uint8:
        yield rule(
            (eps == 0) | (whole_levels(eps) >= 1),
            "eps = {:g} is under one level (1/255), so it cannot change an 8-bit clip.",
        )


def _rules(batch: Batch, classes: int) -> Rules:
    yield from _eps_rules(batch.eps, batch.clips.dtype)
    if batch.clips.dtype != np.uint8:
        low, high = batch.clips.min(), batch.clips.max()
        yield (
            (low >= -_ROUNDING_NOISE)
            & (high <= 1 + _ROUNDING_NOISE)
            & ~jnp.isnan(batch.clips).any(),
            lambda: (
                f"Float clips must lie in [0, 1] without NaN, but span {low:.4g} to {high:.4g}. "
                "Divide 8-bit values by 255, and normalise inside the model."
            ),
        )
    yield _class_rule("Labels", batch.labels, classes)
    if batch.targets is not None:
        yield _class_rule("Targets", batch.targets, classes)


def _class_rule(name: str, values: Array, classes: int) -> tuple[Any, Callable[[], str]]:
    low, high = values.min(), values.max()
    return (
        (low >= 0) & (high < classes),
        lambda: f"{name} must be classes from 0 to {classes - 1}, but span {low} to {high}.",
    )


def _one_class_a_clip(name: str, values: Any, batch: int) -> Array:
    with jax.ensure_compile_time_eval():
        values = jnp.asarray(from_tensor(values))
        if values.shape != (batch,) or not jnp.issubdtype(values.dtype, jnp.integer):
            raise ValueError(
                f"{name} must be integers of shape ({batch},), one class a clip, but are "
                f"{values.dtype} of shape {values.shape}."
            )
        return values.astype(jnp.int32)


def _one_key_a_clip(key: Any, batch: int) -> Array:
    if getattr(key, "dtype", None) == np.uint32:  # from jax.random.PRNGKey
        key = jax.random.wrap_key_data(key)
    if not (isinstance(key, Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)):
        raise TypeError(f"key must come from jax.random.key, but is {key!r}.")
    if key.shape not in [(), (batch,)]:
        raise ValueError(f"Give one key, or one for each of {batch} clips, not shape {key.shape}.")
    return key if key.shape else jax.random.split(key, batch)


def _one_flag_a_frame(masks: Any, shape: tuple[int, ...]) -> Array:
    masks = jnp.asarray(from_tensor(masks))
    if masks.shape != shape or masks.dtype != bool:
        raise ValueError(
            f"The mask must be boolean of shape (B, T) = {shape}, but is {masks.dtype} of shape "
            f"{masks.shape}."
        )
    return masks


def _one_eps_a_clip(eps: Any, batch: int) -> Array:
    if isinstance(eps, str) or np.shape(eps) not in [(), (batch,)]:
        given = repr(eps) if isinstance(eps, str) else f"of shape {np.shape(eps)}"
        raise ValueError(
            f"eps must be one number, such as 2 / 255, or one for each of {batch} clips, but is "
            f"{given}."
        )
    with jax.ensure_compile_time_eval():
        return jnp.broadcast_to(jnp.asarray(from_tensor(eps), float), (batch,))


def _one_flag_a_pixel(mask: Any, shape: tuple[int, ...]) -> Array:
    mask = jnp.asarray(from_tensor(mask))
    fits = mask.ndim in (2, 4) and all(
        size in (1, full) for size, full in zip(mask.shape[::-1], shape[::-1], strict=False)
    )
    if not fits or mask.dtype != bool:
        raise ValueError(
            f"pixel_mask must be boolean of shape (H, W) or (B, T, H, W) = {shape}, where any size "
            f"may be 1, but is {mask.dtype} of shape {mask.shape}."
        )
    return jnp.broadcast_to(mask, (*shape[:2], *mask.shape[-2:]))[..., None]
