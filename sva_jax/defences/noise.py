"""Defences that drown a change in noise."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from sva_jax.core.shapes import Clip
from sva_jax.defences.defence import Defence


@dataclass(frozen=True)
class GaussianNoise(Defence):
    """Adds noise whose standard deviation is `std`, as a share of the pixel range."""

    std: float = 0.03
    random: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not 0 <= self.std <= 1:
            raise ValueError(f"GaussianNoise's std is a share of the pixel range, 0 to 1: {self}.")

    def __call__(self, clip: Clip, *key: PRNGKeyArray) -> Clip:
        return jnp.clip(clip + self.std * jax.random.normal(key[0], clip.shape, clip.dtype), 0, 1)
