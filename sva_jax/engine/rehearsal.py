"""Finds what a method will read of the model, so that nothing else is traced, run or counted.

The method is traced once against a stand-in, each part of which has a number of its own mixed in.
A part is needed if the answer depends on that number.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr

from sva_jax.core.goal import Goal
from sva_jax.core.problem import Climbed, Pass, TakePass
from sva_jax.core.shapes import Editor, Logits
from sva_jax.core.usage import Usage


class PassNeeds(NamedTuple):
    logits: Any  # or the loss
    gradient: Any


class Needs(NamedTuple):
    """A flag for each part or, during the rehearsal, its number."""

    forward: Any  # passes through the whole model, besides the clean one
    edits: dict[int, Any]  # passes on a region, by its number of frames
    gradient: Any  # of either kind of pass
    clean: PassNeeds
    working: PassNeeds


def rehearse(
    work: Callable[[Climbed, TakePass], Any], length: int, logits_like: jax.ShapeDtypeStruct
) -> Needs:
    """What `work(model, take_clean_pass)` needs, on clips of `length` frames."""
    one = jnp.ones((), logits_like.dtype)
    edits, both = dict.fromkeys(range(1, length + 1), one), PassNeeds(one, one)
    numbers = Needs(one, edits, one, both, both)
    traced = jax.make_jaxpr(lambda numbers: work(*_stand_in(numbers, logits_like)))(numbers)
    _, is_read = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals))
    return jax.tree.unflatten(jax.tree.structure(numbers), is_read)


def _stand_in(numbers: Needs, logits_like: jax.ShapeDtypeStruct) -> tuple[Climbed, TakePass]:
    def logits_from(*inputs: Array) -> Logits:
        return jnp.full(logits_like.shape, sum(x.sum() for x in inputs), logits_like.dtype)

    def editor(count: int) -> Editor | None:
        if count not in numbers.edits:
            return None
        return lambda clip: lambda *edit: logits_from(numbers.edits[count], clip, *edit)

    def pass_from(goal: Goal, pixels: Array, logits: Logits, slope: Array) -> Pass:
        gradient = pixels * slope.astype(pixels.dtype)
        return Pass(gradient, goal.loss(logits), logits, Usage(gradient=1).total())

    def differentiate(forward: Callable[[Array], Logits], goal: Goal, pixels: Array) -> Pass:
        logits = forward(pixels)
        return pass_from(goal, pixels, logits, numbers.gradient + logits.sum())

    def shared_pass(own: PassNeeds) -> TakePass:
        return lambda _, goal, x: pass_from(goal, x, logits_from(own.logits, x), own.gradient)

    model = Climbed(
        lambda clip, key: logits_from(numbers.forward, clip),
        editor,
        differentiate,
        shared_pass(numbers.working),
    )
    return model, shared_pass(numbers.clean)
