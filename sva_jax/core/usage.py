"""The tally that every stage hands back beside its answer."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Usage:
    """Counts of passes through the model. Add them up with `+`; `Usage()` is none."""

    forward: Any = 0
    gradient: Any = 0
    queries: Any = 0  # those of the forward passes that a `Stepper` asked for
    responsive: Any = 0  # gradients that were not all zero, and queries that moved the logits
    non_finite: Any = 0  # passes that gave NaN or infinity
    flat: Any = 0  # gradients that were the same for neighbouring pixels, or zero for nearly all
    slope: Any = 0.0  # the gradients' mean sizes in their steepest frames, added up

    @classmethod
    def of_forward(cls, logits: jax.Array) -> Usage:
        return cls(forward=1, non_finite=~jnp.isfinite(logits).all()).total()

    def __add__(self, other: Usage) -> Usage:
        return jax.tree.map(jnp.add, self, other)

    def __mul__(self, times: Any) -> Usage:
        return jax.tree.map(lambda count: count * jnp.astype(times, jnp.result_type(count)), self)

    def total(self) -> Usage:
        """Sums over the axes that `vmap` or `scan` added."""
        return jax.tree.map(_sum, self)


def _sum(count: Any) -> jax.Array:
    is_whole = not jnp.issubdtype(jnp.result_type(count), jnp.floating)
    return jnp.sum(count, dtype=jnp.int32 if is_whole else jnp.float32)
