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
    responsive: Any = 0  # gradients that were not all zero
    non_finite: Any = 0  # passes that gave NaN or infinity

    @classmethod
    def of_forward(cls, logits: jax.Array) -> "Usage":
        return cls(forward=1, non_finite=~jnp.isfinite(logits).all()).total()

    def __add__(self, other: "Usage") -> "Usage":
        return jax.tree.map(jnp.add, self, other)

    def __mul__(self, times: Any) -> "Usage":
        return jax.tree.map(lambda count: count * times, self)

    def total(self) -> "Usage":
        """Sums over the axes that `vmap` or `scan` added."""
        return jax.tree.map(lambda count: jnp.sum(count, dtype=jnp.int32), self)
