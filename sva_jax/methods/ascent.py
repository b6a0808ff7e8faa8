"""Signed ascent with momentum, whose step shrinks whenever the loss fails to rise."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sva_jax.core.problem import Pass, Problem, Region
from sva_jax.core.shapes import Frames, Pixels
from sva_jax.core.verdict import Verdict

_MOMENTUM, _SHORTEST = 0.5, 1 / 16  # the step is a share of eps
# A random model's gradients are mostly noise, which only a long memory averages out.
_MOMENTUM_IF_RANDOM, _SHRINKING_IF_RANDOM, _SHORTEST_IF_RANDOM = 0.9, 0.9, 1 / 4


class Standing(NamedTuple):
    """How some pixels fared in a pass. It guides a search; only the judge calls them a success."""

    loss: Array
    margin: Array

    @classmethod
    def of(cls, problem: Problem, here: Pass) -> Standing:
        measures = problem.goal.own_loss, problem.goal.margin
        return cls(*(measure(here.logits).astype(problem.clip.dtype) for measure in measures))

    def beats(self, other: Standing, bar: Array | float = 0.0) -> Array:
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
    def clean(cls, region: Region) -> Iterate:
        standing = Standing.of(region.problem, region.clean_pass())
        return cls(region.frames, region.finish(region.clean), standing)


class Ascent(NamedTuple):
    """One ascent so far. It can be paused, and continued with the same region."""

    position: Pixels  # unrounded, so that steps of less than a level add up
    momentum: Pixels
    size: Array  # of the step, as a share of eps
    shrinking: Array  # what the step is multiplied by when the loss fails to rise
    best_loss: Array

    @classmethod
    def start(cls, position: Pixels, size: float = 1.0, shrinking: float = 0.5) -> Ascent:
        numbers = jnp.array([size, shrinking, -jnp.inf], position.dtype)
        return cls(position, jnp.zeros_like(position), *numbers)

    def step(self, region: Region, here: Pass) -> Ascent:
        """Moves on from `position`, given the pass at its finished pixels."""
        if region.problem.is_random:  # its loss rises and falls by chance
            memory, shortest, factor = (
                _MOMENTUM_IF_RANDOM,
                _SHORTEST_IF_RANDOM,
                _SHRINKING_IF_RANDOM,
            )
        else:
            memory, shortest = _MOMENTUM, _SHORTEST
            factor = jnp.where(here.loss > self.best_loss, 1, self.shrinking)  # type: ignore[assignment]
        size = jnp.maximum(self.size * factor, shortest)
        # Scaled frame by frame, so that each gradient has the same say in the momentum.
        scale = jnp.abs(here.gradient).mean(axis=(1, 2, 3), keepdims=True)
        momentum = memory * self.momentum + here.gradient / jnp.where(scale > 0, scale, 1)
        position = region.project(self.position + size * region.eps * jnp.sign(momentum))
        moved = Ascent(
            position, momentum, size, self.shrinking, jnp.fmax(self.best_loss, here.loss)
        )
        return jax.tree.map(lambda new, old: new.astype(old.dtype), moved, self)
