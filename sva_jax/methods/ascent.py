"""Signed ascent with momentum, whose step halves whenever the loss fails to rise."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from sva_jax.core.problem import Pass, Problem, Region
from sva_jax.core.shapes import Frames, Pixels
from sva_jax.core.verdict import Verdict

# Gives steps in units of eps. Any gain at all counts as a rise.
_RULE = optax.chain(
    optax.trace(decay=0.5),
    optax.scale_by_sign(),
    optax.contrib.reduce_on_plateau(factor=0.5, patience=1, rtol=0, atol=1e-30, min_scale=1 / 16),
)


class Standing(NamedTuple):
    """How some pixels fared in a pass. It guides a search; only the judge calls them a success."""

    loss: Array
    margin: Array

    @classmethod
    def of(cls, problem: Problem, here: Pass) -> "Standing":
        measures = problem.goal.own_loss, problem.goal.margin
        return cls(*(measure(here.logits).astype(problem.clip.dtype) for measure in measures))

    def beats(self, other: "Standing", bar: Array | float = 0.0) -> Array:
        """A margin past the bar beats one short of it. Otherwise the higher loss wins."""
        is_past = self.margin > bar
        return jnp.where(is_past == (other.margin > bar), self.loss > other.loss, is_past)

    def flattery(self, problem: Problem, verdict: Verdict) -> Array:
        """By how much this margin exceeds the judge's for the same pixels."""
        margin = problem.goal.margin(verdict.logits).astype(self.margin.dtype)
        return self.margin - jnp.where(verdict.success, margin, jnp.minimum(margin, 0))


class Iterate(NamedTuple):
    """Finished pixels that the model has seen."""

    frames: Frames
    pixels: Pixels
    standing: Standing

    @classmethod
    def clean(cls, region: Region) -> "Iterate":
        standing = Standing.of(region.problem, region.clean_pass())
        return cls(region.frames, region.finish(region.clean), standing)


class Ascent(NamedTuple):
    """One ascent so far. It can be paused, and continued with the same region."""

    position: Pixels  # unrounded, so that steps of less than a level add up
    rule_state: Any

    @classmethod
    def start(cls, region: Region) -> "Ascent":
        return cls(region.clean, _RULE.init(region.clean))

    def step(self, region: Region, here: Pass) -> "Ascent":
        """Moves on from `position`, given the pass at its finished pixels."""
        # Scaled frame by frame, so that each gradient has the same say in the momentum.
        size = jnp.abs(here.gradient).mean(axis=(1, 2, 3), keepdims=True)
        gradient = here.gradient / jnp.where(size > 0, size, 1)
        step, rule_state = _RULE.update(gradient, self.rule_state, value=-here.loss)
        moved = Ascent(region.project(self.position + region.eps * step), rule_state)  # type: ignore[operator]
        return jax.tree.map(lambda new, old: new.astype(old.dtype), moved, self)
