"""A function made ready for many calls: the passes, put together."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax import Array

from sva_jax.rewrite.forms import FastForms
from sva_jax.rewrite.hoisting import hoist
from sva_jax.rewrite.program import Program, trace

# Given a clip: a function from (frame numbers, their new pixels) to the edited clip's logits.
Editor = Callable[[Array], Callable[[Array, Array], Array]]

_CALLS = 6  # how often an attack typically uses a kernel


def prepared(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """`fast(function)` for arguments like the examples. Call it outside loops.

    All work on the function's closure alone, such as transforming its kernels, is done now.
    """
    program, structure = trace(function, *examples)
    return _traced_once(hoist(_with_fast_forms(program)), structure)


def editable(function: Callable[[Array], Array], like: Array, count: int) -> Editor | None:
    """A cheap way to evaluate changes to `count` frames of a clip, if there is one."""
    return None


def _with_fast_forms(program: Program) -> Program:
    examples = [variable.aval for variable in program.inputs]
    return trace(lambda *inputs: program.run(inputs, FastForms(_CALLS)), *examples)[0]


def _traced_once(program: Program, structure: Any) -> Callable[..., Any]:
    """Under jit, every loop that calls the program shares its trace and its derivative's."""
    opened = program._replace(constants={}, inputs=[*program.constants, *program.inputs])

    @jax.jit
    def run(*inputs: Any) -> Any:
        return structure.unflatten(opened.run(jax.tree.leaves(inputs)))

    return partial(run, *program.constants.values())
