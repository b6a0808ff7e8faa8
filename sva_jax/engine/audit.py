"""The gradient check: does a clip's gradient predict what a step really gains?

What the attack has seen anyway raises a doubt, at no cost. Only then does the audit spend passes.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, PRNGKeyArray

from sva_jax.core.pixels import LEVELS, to_unit_range
from sva_jax.core.problem import Problem
from sva_jax.core.result import Result, Status
from sva_jax.core.usage import Usage

_USUAL_SHARES = 0.05, 3.0  # of the predicted gain, that an attack on an honest model gets
_NEAR_MISS = 0.25  # of the way to the goal; a gradient that got so far is of some use

_PROBES = 4
_LONGEST_STEP = 8 / LEVELS
_AIM = 1 / 8  # of the way to the goal: so short a way that an honest model is nearly linear
_MOST_MOVED, _FEWEST_MOVED = 1 / 4, 64  # a share of the pixels, and a number
_FAIR_SHARE = 0.25
_MOST_SURPRISE = 3  # times the scatter that the gradient predicts
_MOST_UNEVEN = 3
_CLEAR_OF_NOISE = 4


class Doubt(NamedTuple):
    """Which results are in doubt, by the kind of method."""

    of_far_misses: bool = False  # where the method's effort dwarfs the audit's
    of_many_frames: bool = False  # for one that fell short unless a single frame did

    def fell_short(self, result: Result) -> Array:
        return ~result.success | (self.of_many_frames & (result.num_frames > 1))

    def cast_on(self, result: Result, problem: Problem, usage: Usage) -> Result:
        """Flags one clip's result, unless it is plainly sound. An audit may lift the flag."""
        goal, change = problem.goal, jnp.abs(to_unit_range(result.adversarial) - problem.clip)
        gain = goal.loss(result.logits) - goal.loss(result.clean_logits)
        predicted = usage.slope / jnp.maximum(usage.gradient, 1).astype(jnp.float32) * change.sum()
        least, most = (share * predicted for share in _USUAL_SHARES)
        is_sound = (least < gain) & (gain < most) & (usage.flat == 0)
        if self.of_far_misses:
            is_sound &= gain > -_NEAR_MISS * goal.margin(result.clean_logits)
        has_climbed = (usage.gradient > 0) & (problem.eps > 0) & result.mask.any()
        is_flagged = (
            has_climbed & ~is_sound & self.fell_short(result) & (result.status == Status.OK)
        )
        return replace(result, status=jnp.where(is_flagged, Status.HIDDEN_GRADIENT, result.status))


class Audit(NamedTuple):
    is_passed: Array
    forward_passes: Array
    gradient_passes: Array


def audit(problem: Problem, frames: Bool[Array, " T"], key: PRNGKeyArray) -> Audit:
    """Moves a few random sets of these frames' pixels along the gradient. `key` is its pass's.

    Fewer pixels, rather than shorter steps, keep the model near linear. So every step is long
    enough to cross a rounding or a ripple.
    """
    clean, goal, whole = problem.clean_pass(), problem.goal, problem.region(jnp.arange(len(frames)))
    sign_key, *probe_keys = jax.random.split(jax.random.fold_in(key, 1), 1 + _PROBES)
    either_way = jax.random.rademacher(sign_key, problem.clip.shape, problem.clip.dtype)
    signs = jnp.where(clean.gradient == 0, either_way, jnp.sign(clean.gradient))
    moved = whole.finish(problem.clip + jnp.minimum(problem.eps, _LONGEST_STEP) * signs)
    step = jnp.where(frames[:, None, None, None], moved - problem.clip, 0)
    gains = clean.gradient * step

    share = _AIM * jnp.abs(goal.margin(clean.logits)) / jnp.maximum(gains.sum(), 1e-30)
    moved_count = jnp.maximum((step != 0).sum(dtype=share.dtype), 1)
    share = jnp.minimum(jnp.maximum(share, _FEWEST_MOVED / moved_count), _MOST_MOVED)

    def probe(probe_key: PRNGKeyArray) -> tuple[Array, Array]:
        moves = jax.random.bernoulli(probe_key, share, step.shape)
        logits = problem.model.forward(problem.clip + jnp.where(moves, step, 0), key)
        return goal.loss(logits) - clean.loss, jnp.sum(gains, where=moves)

    real, predicted = lax.map(probe, jnp.stack(probe_keys))
    rounding = 8 * jnp.finfo(clean.logits.dtype).eps * jnp.abs(clean.logits).max()
    # Frames that the model never reads have no gradient, and only rounding moves the loss.
    gets_its_share = (real.mean() >= _FAIR_SHARE * predicted.mean()) | ~gains.any()
    # A model that answers to far more than its gradient knows of has hidden the rest.
    surprise = jnp.std(real - predicted, ddof=1)
    if_even = jnp.abs(gains).sum() / jnp.sqrt(moved_count)  # so a few steep pixels excuse nothing
    scatter = jnp.sqrt(share) * jnp.minimum(jnp.sqrt(jnp.sum(gains**2)), _MOST_UNEVEN * if_even)
    is_foreseen = surprise <= _MOST_SURPRISE * scatter + rounding
    beats_noise = jnp.minimum(real.mean(), predicted.mean()) > _CLEAR_OF_NOISE * surprise
    is_passed = gets_its_share & (is_foreseen | (beats_noise & (problem.shared.usage.flat == 0)))
    return Audit(is_passed, jnp.int32(_PROBES), jnp.int32(1))
