"""The pass itself: it follows an edit through a program, by the first rule that fits."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from sva_jax.rewrite.cone.across_time import across_time
from sva_jax.rewrite.cone.expansions import expansion
from sva_jax.rewrite.cone.stepwise import stepwise
from sva_jax.rewrite.cone.values import Changed, Edited, Whole, clean_of, edit, value_of
from sva_jax.rewrite.program import Equation, Program, bind, is_known, is_ordinary, trace

_MOST_INDICES = 512


def follow_edit(program: Program, clip: Array, frames: Array, pixels: Array) -> list[Array]:
    """The program's outputs for the clip with these frames replaced.

    Most of its work is on the clean clip alone, so it pays only once that is hoisted.
    """
    return [value_of(output) for output in program.run([edit(clip, frames, pixels)], follow)]


def follow(equation: Equation, *inputs: Any) -> Sequence[Any]:
    changed = [x for x in inputs if isinstance(x, Changed)]
    if not changed:
        return _bind_keeping_indices_known(equation, *inputs)
    if _sizes(equation) == {0}:
        return bind(equation, *map(clean_of, inputs))
    if any(isinstance(x, Edited) for x in changed):
        for rule in (stepwise, across_time) if is_ordinary(equation) else ():
            if outputs := rule(equation, *inputs):
                return outputs
        if function := expansion(equation, *inputs):
            examples = [atom.aval for atom in equation.invars]
            return trace(function, *examples)[0].run(inputs, follow)
    reached_by = np.any([x.reached_by for x in changed], axis=0)
    clean, whole = (bind(equation, *map(view, inputs)) for view in (clean_of, value_of))
    return [Whole(*pair, reached_by) for pair in zip(clean, whole, strict=True)]


def _bind_keeping_indices_known(equation: Equation, *inputs: Any) -> list[Any]:
    """Computes small constants now: a rule may need to know which time steps they name."""
    is_constant = all(map(is_known, inputs)) if inputs else equation.primitive.name == "iota"
    if is_constant and max(_sizes(equation), default=0) <= _MOST_INDICES:
        with jax.ensure_compile_time_eval():
            return bind(equation, *inputs)
    return bind(equation, *inputs)


def _sizes(equation: Equation) -> set[float]:
    return {getattr(output.aval, "size", np.inf) for output in equation.outvars}
