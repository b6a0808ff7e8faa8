"""Attacks: how to change the chosen frames."""

from abc import abstractmethod
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import PRNGKeyArray

from sva_jax.core.parts import Part
from sva_jax.core.problem import Pixels, Region
from sva_jax.core.usage import Usage
from sva_jax.methods.ascent import Ascent


class Attack(Part):
    @abstractmethod
    def __call__(self, region: Region, key: PRNGKeyArray) -> tuple[Pixels, Usage]:
        """New pixels for the region. The caller projects and rounds them."""

    def run(self, region: Region, key: PRNGKeyArray) -> tuple[Pixels, Usage]:
        pixels, usage = self(region, key)
        return region.finish(pixels), usage


@dataclass(frozen=True)
class FGSM(Attack):
    """x + eps * sign(gradient)."""

    def __call__(self, region: Region, key: PRNGKeyArray) -> tuple[Pixels, Usage]:
        return region.clean + region.eps * jnp.sign(region.clean_pass().gradient), Usage()


@dataclass(frozen=True)
class PGD(Attack):
    """x <- project(x + step_size * eps * sign(gradient)), `steps` times; returns the last x."""

    steps: int = 4
    random_start: bool = True
    step_size: float = 0.25

    def __post_init__(self) -> None:
        if not (isinstance(self.steps, int) and self.steps >= 1 and self.step_size > 0):
            raise ValueError(f"PGD needs at least one whole step, of a positive size: {self}.")

    def __call__(self, region: Region, key: PRNGKeyArray) -> tuple[Pixels, Usage]:
        start_key, model_key = jax.random.split(key)

        def ascend(pixels: Pixels, gradient: Pixels) -> Pixels:
            return region.project(pixels + self.step_size * region.eps * jnp.sign(gradient))

        def step(index: int, state: tuple[Pixels, Usage]) -> tuple[Pixels, Usage]:
            pixels, usage = state
            here = region.differentiate(pixels, jax.random.fold_in(model_key, index))
            return ascend(pixels, here.gradient), usage + here.usage

        if self.random_start:
            return lax.fori_loop(0, self.steps, step, (region.random_point(start_key), Usage()))
        first = ascend(region.clean, region.clean_pass().gradient)
        return lax.fori_loop(1, self.steps, step, (first, Usage()))


@dataclass(frozen=True)
class APGD(Attack):
    """Signed steps with momentum, from a step of eps that halves whenever the loss fails to rise.

    The model sees each iterate as it would be returned, and the best one is.
    """

    steps: int = 10

    def __post_init__(self) -> None:
        if not (isinstance(self.steps, int) and self.steps >= 1):
            raise ValueError(f"APGD needs at least one whole step: {self}.")

    def __call__(self, region: Region, key: PRNGKeyArray) -> tuple[Pixels, Usage]:
        first_step = Ascent.start(region).step(region, region.clean_pass())
        ascent, usage = first_step.run(region, self.steps, key)
        return ascent.best.pixels, usage
