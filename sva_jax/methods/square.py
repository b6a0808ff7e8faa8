"""A random search that needs only logits, after the Square Attack (Andriushchenko et al., 2020)."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int8, PRNGKeyArray
from optax.tree_utils import tree_where

from sva_jax.core.problem import Pass, Problem
from sva_jax.core.shapes import Frames, Pixels
from sva_jax.core.verdict import Verdict
from sva_jax.methods.ascent import Standing
from sva_jax.methods.scores import Scores
from sva_jax.methods.searches import Choice
from sva_jax.methods.stepper import Query, Stepper


class _Corner(NamedTuple):
    frames: Frames
    signs: Int8[Array, "N H W C"]
    standing: Standing


class SquareState(NamedTuple):
    num_frames: Array
    key: PRNGKeyArray
    asked: Array
    scores: Scores
    best: _Corner
    bar: Array


@dataclass(frozen=True)
class Square(Stepper[SquareState]):
    queries: int = 2000
    margin: float | None = 0.25
    needs_gradient: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.queries, int) or not 1 <= self.queries < 2**31:
            raise ValueError(f"queries is a whole number, at least 1, not {self.queries!r}.")
        if self.margin is not None and not (isinstance(self.margin, Real) and self.margin > 0):
            raise ValueError(f"margin is a positive gap in logits, or None, not {self.margin!r}.")

    def without_early_stop(self) -> "Square":
        return replace(self, margin=None)

    def init(self, problem: Problem, count: int, key: PRNGKeyArray) -> SquareState:
        return self.start(problem, count, count, key)

    def start(
        self, problem: Problem, count: Array | int, width: int, key: PRNGKeyArray
    ) -> SquareState:
        frames = jnp.where(jnp.arange(width) < count, jnp.arange(width), -1)
        clean = _Corner(
            frames,
            jnp.zeros((width, *problem.clip.shape[1:]), jnp.int8),
            Standing.of(problem, problem.clean_pass()),
        )
        asked = jnp.int32(jnp.where((problem.eps > 0) & (count > 0), 0, self.queries))
        return SquareState(
            jnp.int32(count),
            key,
            asked,
            jnp.zeros(problem.length, problem.clip.dtype),
            clean,
            jnp.zeros_like(problem.eps),
        )

    def _proposal(self, problem: Problem, state: SquareState) -> _Corner:
        width, height, across, colours = state.best.signs.shape
        slots = jnp.arange(width)
        stripes = jax.random.rademacher(state.key, (width, 1, across, colours), jnp.int8)
        stripes = jnp.broadcast_to(stripes, state.best.signs.shape)
        survey = state.best._replace(frames=jnp.where(slots == 0, state.asked, -1), signs=stripes)
        chosen = jnp.where(slots < state.num_frames, jnp.argsort(-state.scores)[:width], -1)
        first = survey._replace(frames=chosen)
        keys = jax.random.split(jax.random.fold_in(state.key, state.asked), 4)
        side = max(1, height // 6)
        slot = jax.random.randint(keys[0], (), 0, state.num_frames)
        y = jnp.arange(height) - jax.random.randint(keys[1], (), 0, height - side + 1)
        x = jnp.arange(across) - jax.random.randint(keys[2], (), 0, across - side + 1)
        inside = (
            (slots == slot)[:, None, None]
            & ((y >= 0) & (y < side))[None, :, None]
            & ((x >= 0) & (x < side))[None, None]
        )
        colour = jax.random.rademacher(keys[3], (1, 1, 1, colours), jnp.int8)
        square = state.best._replace(signs=jnp.where(inside[..., None], colour, state.best.signs))
        return tree_where(
            state.asked < problem.length,
            survey,
            tree_where(state.asked == problem.length, first, square),
        )

    def ask(self, problem: Problem, state: SquareState) -> Query:
        corner = self._proposal(problem, state)
        return Query(corner.frames, _pixels(problem, corner))

    def step(self, problem: Problem, state: SquareState, here: Pass) -> SquareState:
        corner = self._proposal(problem, state)._replace(standing=Standing.of(problem, here))
        moved = jnp.std(
            problem.goal.as_logits(here.logits)
            - problem.goal.as_logits(problem.clean_pass().logits)
        )
        scores = state.scores.at[state.asked].set(moved.astype(state.scores.dtype), mode="drop")
        keeps = (state.asked == problem.length) | (
            (state.asked > problem.length) & ~state.best.standing.beats(corner.standing, state.bar)
        )
        return state._replace(
            asked=state.asked + 1, scores=scores, best=tree_where(keeps, corner, state.best)
        )

    def done(self, problem: Problem, state: SquareState) -> Array:
        is_enough = (
            self.margin is not None and state.best.standing.margin - state.bar >= self.margin
        )
        return (state.asked >= self.queries) | is_enough

    def finish(self, problem: Problem, state: SquareState) -> tuple[Choice, Pixels]:
        return Choice(state.best.frames, state.scores), _pixels(problem, state.best)

    def resume(
        self, problem: Problem, state: SquareState, verdict: Verdict
    ) -> tuple[SquareState, Array]:
        state = state._replace(bar=state.best.standing.flattery(problem, verdict))
        return state, ~self.done(problem, state)


def _pixels(problem: Problem, corner: _Corner) -> Pixels:
    region = problem.region(corner.frames)
    return region.finish(region.clean + region.eps * corner.signs.astype(region.eps.dtype))
