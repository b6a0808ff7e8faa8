"""Attacks: how to change the chosen frames."""

from abc import abstractmethod
from dataclasses import dataclass
from numbers import Real

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import PRNGKeyArray
from optax.tree_utils import tree_where

from sva_jax.core.parts import Part
from sva_jax.core.problem import Region
from sva_jax.core.shapes import Pixels
from sva_jax.core.usage import Usage
from sva_jax.methods.ascent import Ascent, Iterate, Standing

_LEAST_REACH = 0.25  # one step of the default size
# Steps under 16/255 were likely meant in pixel values, so they get less benefit of the doubt.
_SMALL_STEP, _LEAST_REACH_OF_SMALL_STEPS = 16 / 255, 0.5


def check_steps(method: Part, steps: int, step_size: float = 1.0) -> None:
    """Refuses steps that stay so far inside eps that any model would look robust."""
    if not (isinstance(steps, int) and steps >= 1):
        raise ValueError(f"{method} needs at least one whole step.")
    if not (isinstance(step_size, Real) and 0 < step_size < jnp.inf):
        raise ValueError(f"{method} needs a positive step_size, as a share of eps.")
    least = _LEAST_REACH_OF_SMALL_STEPS if step_size < _SMALL_STEP else _LEAST_REACH
    if steps * step_size < least:
        raise ValueError(
            f"{method} covers only {steps * step_size:.1%} of eps: step_size is a share of eps, "
            "not of the pixel range. For steps of 2/255 at eps = 8/255, give step_size=0.25."
        )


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
    """x <- project(x + step_size * eps * sign(gradient)), `steps` times; returns the last x.

    So `step_size` is a share of eps, where ART's and torchattacks' steps are in pixel values.
    """

    steps: int = 4
    random_start: bool = True
    step_size: float = 0.25

    def __post_init__(self) -> None:
        check_steps(self, self.steps, self.step_size)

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
        check_steps(self, self.steps)

    def __call__(self, region: Region, key: PRNGKeyArray) -> tuple[Pixels, Usage]:
        def step(index: int, state: tuple[Ascent, Iterate, Usage]) -> tuple[Ascent, Iterate, Usage]:
            ascent, best, usage = state
            pixels = region.finish(ascent.position)
            here = region.differentiate(pixels, jax.random.fold_in(key, index))
            seen = Iterate(region.frames, pixels, Standing.of(region.problem, here))
            best = tree_where(seen.standing.beats(best.standing), seen, best)
            return ascent.step(region, here), best, usage + here.usage

        first = Ascent.start(region.clean).step(region, region.clean_pass())
        _, best, usage = lax.fori_loop(0, self.steps, step, (first, Iterate.clean(region), Usage()))
        return best.pixels, usage
