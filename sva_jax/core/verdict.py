"""The one place that says whether a model was fooled."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sva_jax.core.result import Status


class Verdict(NamedTuple):
    """What the judge made of one clip. These are the `Result`'s fields of the same names."""

    clean_logits: Array
    logits: Array
    success: Array
    status: Array


@partial(jax.jit, static_argnames="top_k")
def decide(
    clean_logits: Array,
    logits: Array,
    label: ArrayLike,
    target: ArrayLike | None = None,
    status: ArrayLike = Status.OK,
    top_k: int = 1,
) -> Verdict:
    """From the judge's logits for one clip, before and after an attack that ended in `status`.

    With NaN or infinity in either, the clip is neither fooled nor a survivor to be trusted.
    """
    leaders = jnp.argsort(-logits, stable=True)[:top_k]  # a tie goes to the earlier class
    is_met = (leaders != label).all() if target is None else (leaders == target).any()
    is_met &= status != Status.UNDECIDED
    is_finite = jnp.isfinite(clean_logits).all() & jnp.isfinite(logits).all()
    is_valid = status != Status.INVALID_INPUT
    status = jnp.where(is_valid & ~is_finite, Status.NON_FINITE, status)
    return Verdict(clean_logits, logits, is_met & is_finite & is_valid, status.astype(jnp.int32))
