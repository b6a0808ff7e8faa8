"""The fewest frames that fool a clip: double N until it does, then halve the gap."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from sva_jax.core.problem import Problem
from sva_jax.core.shapes import Pixels
from sva_jax.core.usage import Usage
from sva_jax.methods.ascent import Iterate, choose
from sva_jax.methods.auto import Auto
from sva_jax.methods.method import Strategy
from sva_jax.methods.scores import gradient_magnitudes
from sva_jax.methods.searches import Choice


class _Bracket(NamedTuple):
    failed: Array  # the largest N that did not fool the model
    fooled: Array  # the smallest that did, or one past the limit
    proof: Iterate  # of that one or, while there is none, the last failure
    usage: Usage


@dataclass(frozen=True)
class Fewest(Strategy):
    """Takes N as a limit, and uses as few of those frames as `method` needs."""

    method: Auto = Auto()  # noqa: RUF009

    def __post_init__(self) -> None:
        if not isinstance(self.method, Auto):
            raise ValueError("Only the method auto can look for the fewest frames.")

    def without_early_stop(self) -> "Fewest":
        return Fewest(self.method.without_early_stop())

    def __call__(self, problem: Problem, count: int, key: PRNGKeyArray) -> tuple[Choice, Pixels]:
        def narrow(bracket: _Bracket, tried: Array, found: Iterate, usage: Usage) -> _Bracket:
            failed = jnp.where(found.fools, bracket.failed, tried)
            fooled = jnp.where(found.fools, tried, bracket.fooled)
            proof = choose(found.fools | ~bracket.proof.fools, found, bracket.proof)
            return _Bracket(failed, fooled, proof, bracket.usage + usage)

        def try_next(bracket: _Bracket) -> _Bracket:
            doubled = jnp.minimum(2 * bracket.failed, count)
            tried = jnp.where(bracket.proof.fools, (bracket.failed + bracket.fooled) // 2, doubled)
            own_key = jax.random.fold_in(key, tried)
            return narrow(bracket, tried, *self.method.attack(problem, tried, count, own_key))

        # One frame is often enough, and a region of one frame has cheaper passes.
        single, usage = self.method.attack(problem, 1, 1, key)
        single = single._replace(
            frames=jnp.pad(single.frames, (0, count - 1), constant_values=-1),
            pixels=jnp.pad(single.pixels, [(0, count - 1), (0, 0), (0, 0), (0, 0)]),
        )
        widest = _Bracket(jnp.int32(0), jnp.int32(count + 1), single, Usage().total())
        end = narrow(widest, jnp.int32(1), single, usage)
        if count > 1:
            end = lax.while_loop(lambda b: b.failed + 1 < b.fooled, try_next, end)
        needs_none = problem.goal.is_met(problem.clean_pass().logits)
        frames = jnp.where(needs_none, -1, end.proof.frames)
        return Choice(frames, gradient_magnitudes(problem), end.usage), end.proof.pixels
