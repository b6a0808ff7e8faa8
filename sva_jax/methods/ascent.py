"""Signed ascent with momentum, whose step halves whenever the loss fails to rise."""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from sva_jax.core.problem import Pass, Region
from sva_jax.core.shapes import Frames, Pixels
from sva_jax.core.usage import Usage

TreeT = TypeVar("TreeT")

# Gives steps in units of eps. Any gain at all counts as a rise.
_RULE = optax.chain(
    optax.trace(decay=0.5),
    optax.scale_by_sign(),
    optax.contrib.reduce_on_plateau(factor=0.5, patience=1, rtol=0, atol=1e-30, min_scale=1 / 16),
)


class Iterate(NamedTuple):
    """Finished pixels that the model has seen, and how they fared."""

    frames: Frames
    pixels: Pixels
    loss: Array
    margin: Array

    @property
    def fools(self) -> Array:
        return self.margin > 0

    def or_better(self, other: "Iterate") -> "Iterate":
        """One that fools the model beats one that does not. Otherwise the higher loss wins."""
        is_better = jnp.where(other.fools == self.fools, other.loss > self.loss, other.fools)
        return choose(is_better, other, self)


class Ascent(NamedTuple):
    """One ascent so far. It can be paused, and continued with the same region."""

    position: Pixels  # unrounded, so that steps of less than a level add up
    rule_state: Any
    best: Iterate

    @classmethod
    def start(cls, region: Region) -> "Ascent":
        clean = region.clean
        unseen = jnp.array(-jnp.inf, clean.dtype)
        return cls(clean, _RULE.init(clean), Iterate(region.frames, clean, unseen, unseen))

    def step(self, region: Region, here: Pass) -> "Ascent":
        """Moves on from `position`, given the pass at its finished pixels."""
        goal = region.problem.goal
        loss, margin = (measure(here.logits) for measure in (goal.own_loss, goal.margin))
        seen = Iterate(region.frames, region.finish(self.position), loss, margin)
        # Scaled frame by frame, so that each gradient has the same say in the momentum.
        size = jnp.abs(here.gradient).mean(axis=(1, 2, 3), keepdims=True)
        gradient = here.gradient / jnp.where(size > 0, size, 1)
        step, rule_state = _RULE.update(gradient, self.rule_state, value=-here.loss)
        moved = Ascent(
            region.project(self.position + region.eps * step),  # type: ignore[operator]
            rule_state,
            self.best.or_better(seen),
        )
        return jax.tree.map(lambda new, old: new.astype(old.dtype), moved, self)

    def run(
        self, region: Region, passes: Array | int, key: PRNGKeyArray, enough: float = jnp.inf
    ) -> tuple["Ascent", Usage]:
        """Spends up to `passes` gradients, but stops once the margin is `enough`."""

        def goes_on(state: tuple[Ascent, Usage]) -> Array:
            ascent, usage = state
            return (usage.gradient < passes) & ~(ascent.best.margin >= enough)

        def advance(state: tuple[Ascent, Usage]) -> tuple[Ascent, Usage]:
            ascent, usage = state
            pixels = region.finish(ascent.position)
            here = region.differentiate(pixels, jax.random.fold_in(key, usage.gradient))
            return ascent.step(region, here), usage + here.usage

        return lax.while_loop(goes_on, advance, (self, Usage().total()))


def choose(condition: Array | bool, if_true: TreeT, if_false: TreeT) -> TreeT:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
