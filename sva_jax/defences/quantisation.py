"""Defences that round a change away."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from sva_jax.core.shapes import Clip
from sva_jax.defences.defence import Defence


@dataclass(frozen=True)
class BitDepth(Defence):
    """Rounds each colour to `bits` bits."""

    bits: int = 4

    def __post_init__(self) -> None:
        if self.bits not in range(1, 9):
            raise ValueError(f"BitDepth keeps from 1 to 8 bits: {self}.")

    def __call__(self, clip: Clip, *key: PRNGKeyArray) -> Clip:
        levels = 2**self.bits - 1
        return jnp.round(clip * levels) / levels
