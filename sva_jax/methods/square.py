"""A random search that needs only logits, after the Square Attack (Andriushchenko et al., 2020)."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int8, PRNGKeyArray
from optax.tree_utils import tree_where

from sva_jax.core.problem import Pass, Problem
from sva_jax.core.shapes import Frames, Pixels
from sva_jax.core.verdict import Verdict
from sva_jax.methods.ascent import Standing
from sva_jax.methods.scores import Scores
from sva_jax.methods.searches import Choice
from sva_jax.methods.stepper import Query, Stepper

_FIRST_AREA = 0.1  # of a frame
_QUERIES_AT_FIRST_AREA = 30


class _Corner(NamedTuple):
    """Of the eps box: every value of these frames has moved as far as it can."""

    frames: Frames
    signs: Int8[Array, "N H W C"]


class SquareState(NamedTuple):
    num_frames: Array
    key: PRNGKeyArray
    spent: Array
    scores: Scores
    proposal: _Corner
    best: _Corner
    standing: Standing  # the best's
    bar: Array  # the margin in our passes that the judge would call zero


@dataclass(frozen=True)
class Square(Stepper[SquareState]):
    """Finds the frames that move the logits most, then keeps each random square that helps.

    Attributes:
        queries: The most forward passes to spend on a clip.
        margin: Stop once the judge is fooled by this many logits. With None, spend them all.
    """

    queries: int = 2000
    margin: float | None = 0.25
    needs_gradient: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.queries, int) or not 1 <= self.queries < 2**31:
            raise ValueError(f"queries is a whole number, at least 1, not {self.queries!r}.")
        if self.margin is not None and not (isinstance(self.margin, Real) and self.margin > 0):
            raise ValueError(f"margin is a positive gap in logits, or None, not {self.margin!r}.")

    def without_early_stop(self) -> Square:
        return replace(self, margin=None)

    def init(self, problem: Problem, count: int, key: PRNGKeyArray) -> SquareState:
        return self.start(problem, count, count, key)

    def start(
        self, problem: Problem, count: Array | int, width: int, key: PRNGKeyArray
    ) -> SquareState:
        """For `count` frames, which may be traced, padded to `width`."""
        frames = jnp.where(jnp.arange(width) < count, jnp.arange(width), -1).astype(jnp.int32)
        clean = _Corner(frames, jnp.zeros((width, *problem.clip.shape[1:]), jnp.int8))
        standing, zero = Standing.of(problem, problem.clean_pass()), jnp.zeros_like(problem.eps)
        scores = jnp.zeros(problem.length, zero.dtype)
        state = SquareState(
            jnp.int32(count), key, jnp.int32(0), scores, clean, clean, standing, zero
        )
        return self._proposing(problem, state)

    def ask(self, problem: Problem, state: SquareState) -> Query:
        return Query(state.proposal.frames, _pixels(problem, state.proposal))

    def step(self, problem: Problem, state: SquareState, here: Pass) -> SquareState:
        surveyed, standing = self._surveyed(problem), Standing.of(problem, here)
        is_survey = state.spent < len(surveyed)
        # All the logits together tell a frame's weight far better than the loss alone does.
        shift = problem.goal.as_logits(here.logits) - problem.goal.as_logits(
            problem.clean_pass().logits
        )
        score = jnp.nan_to_num(shift.std()).astype(state.scores.dtype)
        scores = state.scores.at[state.proposal.frames[0]].add(jnp.where(is_survey, score, 0))

        # A tie is kept, so that the search drifts across a plateau.
        is_no_worse = ~state.standing.beats(standing, state.bar) & ~jnp.isnan(standing.loss)
        is_kept = ~is_survey & (is_no_worse | (state.spent == len(surveyed)))
        best, standing = tree_where(
            is_kept, (state.proposal, standing), (state.best, state.standing)
        )
        state = state._replace(spent=state.spent + 1, scores=scores, best=best, standing=standing)
        return self._proposing(problem, state)

    def done(self, problem: Problem, state: SquareState) -> Array:
        is_enough = self.margin is not None and state.standing.margin - state.bar >= self.margin
        is_stuck = (problem.eps == 0) | (state.num_frames == 0)
        return is_stuck | is_enough | (state.spent >= self.queries)

    def finish(self, problem: Problem, state: SquareState) -> tuple[Choice, Pixels]:
        return Choice(state.best.frames, state.scores), _pixels(problem, state.best)

    def resume(
        self, problem: Problem, state: SquareState, verdict: Verdict
    ) -> tuple[SquareState, Array]:
        state = state._replace(bar=state.standing.flattery(problem, verdict))
        return state, ~self.done(problem, state)

    def _surveyed(self, problem: Problem) -> np.ndarray:
        """The frames to try alone: all, or as many as a quarter of the budget allows."""
        count = min(problem.length, self.queries // 4)
        return np.arange(count) * problem.length // max(count, 1)

    def _proposing(self, problem: Problem, state: SquareState) -> SquareState:
        """Stripes on each frame alone, then on the chosen ones, and from then on squares."""
        surveyed, shape = self._surveyed(problem), state.best.signs.shape
        places = jnp.arange(shape[0])

        def stripes(frames: Frames) -> _Corner:
            signs = jax.random.rademacher(state.key, (shape[0], 1, *shape[2:]), jnp.int8)
            return _Corner(frames.astype(jnp.int32), jnp.broadcast_to(signs, shape))

        def alone() -> _Corner:
            return stripes(jnp.where(places == 0, jnp.append(surveyed, 0)[state.spent], -1))

        def chosen() -> _Corner:
            return stripes(
                jnp.where(places < state.num_frames, jnp.argsort(-state.scores)[places], -1)
            )

        stage = 1 + jnp.sign(state.spent - len(surveyed))
        return state._replace(
            proposal=lax.switch(stage, [alone, chosen, lambda: _with_square(state)])
        )


def _with_square(state: SquareState) -> _Corner:
    """One colour on a square of one frame. Its area falls as the root of the queries spent."""
    signs = state.best.signs
    frames, height, width, colours = signs.shape
    place_key, colour_key = jax.random.split(jax.random.fold_in(state.key, state.spent))
    age = jnp.maximum(state.spent.astype(jnp.float32) / _QUERIES_AT_FIRST_AREA, 1)
    side = jnp.round(jnp.sqrt(_FIRST_AREA * height * width / jnp.sqrt(age))).astype(jnp.int32)
    side = jnp.clip(side, 1, min(height, width))
    ends = jnp.stack([state.num_frames, height - side + 1, width - side + 1])
    frame, top, left = jax.random.randint(place_key, (3,), 0, ends)
    place, y, x, _ = jnp.indices((frames, height, width, 1), sparse=True)
    inside = (place == frame) & (top <= y) & (y < top + side) & (left <= x) & (x < left + side)
    colour = jax.random.rademacher(colour_key, (1, 1, 1, colours), jnp.int8)
    colour = jnp.where(jnp.all(signs == colour, where=inside), -colour, colour)  # or it is wasted
    return state.best._replace(signs=jnp.where(inside, colour, signs))


def _pixels(problem: Problem, corner: _Corner) -> Pixels:
    region = problem.region(corner.frames)
    return region.finish(region.clean + region.eps * corner.signs.astype(region.eps.dtype))
