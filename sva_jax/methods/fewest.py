"""The fewest frames that fool a clip: double N until it does, then halve the gap."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PRNGKeyArray
from optax.tree_utils import tree_where

from sva_jax.core.problem import Pass, Problem
from sva_jax.core.shapes import Pixels
from sva_jax.core.verdict import Verdict, decide
from sva_jax.methods.auto import Auto
from sva_jax.methods.searches import Choice
from sva_jax.methods.square import Square
from sva_jax.methods.stepper import Query, Stepper


class Bracket(NamedTuple):
    failed: Array  # the largest N that did not fool the judge, or -1
    fooled: Array  # the smallest that did, or one past the limit
    attempt: Any  # the method's state, at some N between them
    key: PRNGKeyArray


@dataclass(frozen=True)
class Fewest(Stepper[Bracket]):
    """Takes N as a limit, and uses as few of those frames as `method` needs."""

    method: Auto | Square = Auto()  # noqa: RUF009

    def __post_init__(self) -> None:
        if not isinstance(self.method, Auto | Square):
            raise ValueError("Only the methods auto and square can look for the fewest frames.")

    def without_early_stop(self) -> Fewest:
        return Fewest(self.method.without_early_stop())

    def by_queries(self) -> Fewest | None:
        return Fewest(self.method.by_queries()) if isinstance(self.method, Auto) else None

    @property
    def needs_gradient(self) -> bool:  # type: ignore[override]
        return self.method.needs_gradient

    @property
    def accepts_sketch(self) -> bool:  # type: ignore[override]
        return self.method.accepts_sketch

    def init(self, problem: Problem, count: int, key: PRNGKeyArray) -> Bracket:
        seems_wrong = problem.goal.margin(problem.clean_pass().logits) > 0
        # One frame is often enough, and a region of one frame has cheaper passes.
        attempt = self.method.start(problem, jnp.where(seems_wrong, 0, 1), 1, key)
        return Bracket(jnp.int32(-1), jnp.int32(count + 1), attempt, key)

    def widen(self, problem: Problem, count: int, state: Bracket) -> Bracket | None:
        def overlay(wide: Array, narrow: Array) -> Array:
            if wide.shape == narrow.shape:
                return narrow
            return lax.dynamic_update_slice(wide, narrow, (0,) * wide.ndim)

        if count == 1:
            return None
        wide = self.method.start(problem, state.attempt.num_frames, count, state.key)
        return state._replace(attempt=jax.tree.map(overlay, wide, state.attempt))

    def ask(self, problem: Problem, state: Bracket) -> Query:
        return self.method.ask(problem, state.attempt)

    def step(self, problem: Problem, state: Bracket, here: Pass) -> Bracket:
        return state._replace(attempt=self.method.step(problem, state.attempt, here))

    def done(self, problem: Problem, state: Bracket) -> Array:
        return self.method.done(problem, state.attempt)

    def finish(self, problem: Problem, state: Bracket) -> tuple[Choice, Pixels]:
        return self.method.finish(problem, state.attempt)

    def resume(self, problem: Problem, state: Bracket, verdict: Verdict) -> tuple[Bracket, Array]:
        """Lets the attempt go on if it will. If not, narrows the bracket and starts the next."""
        attempt, tries_on = self.method.resume(problem, state.attempt, verdict)
        tried, limit = attempt.num_frames, len(attempt.best.frames)
        fooled = jnp.where(verdict.success, tried, state.fooled)
        failed = jnp.where(tries_on | (fooled == tried), state.failed, tried)

        # N = 0 is worth a verdict only for a clip that is wrong already.
        goal, clean_logits = problem.goal, verdict.clean_logits
        is_wrong = decide(
            clean_logits, clean_logits, goal.label, goal.target, top_k=goal.top_k
        ).success
        too_few = jnp.where(is_wrong, failed, jnp.maximum(failed, 0))
        count = jnp.where(fooled > limit, jnp.clip(2 * too_few, 1, limit), (too_few + fooled) // 2)
        moves_on = ~tries_on & (too_few + 1 < fooled)
        attempt = tree_where(moves_on, self.method.start(problem, count, limit, state.key), attempt)
        return Bracket(failed, fooled, attempt, state.key), tries_on | moves_on
