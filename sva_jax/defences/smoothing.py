"""Defences that average a change away."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from sva_jax.core.shapes import Clip
from sva_jax.defences.defence import Defence
from sva_jax.engine.checks import check_count


@dataclass(frozen=True)
class TemporalSmoothing(Defence):
    """Each frame becomes the mean of the `frames` around it. The clip's ends are repeated."""

    frames: int = 3

    def __post_init__(self) -> None:
        check_count("frames", self.frames, 1)

    def __call__(self, clip: Clip, *key: PRNGKeyArray) -> Clip:
        ends = (self.frames - 1) // 2, self.frames // 2
        padded = jnp.pad(clip, [ends, (0, 0), (0, 0), (0, 0)], mode="edge")
        return sum(padded[start : start + len(clip)] / self.frames for start in range(self.frames))  # type: ignore[return-value]
