"""A function made ready for many calls: the passes, put together."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sva_jax.core.shapes import Editor
from sva_jax.rewrite.cone.following import follow_edit
from sva_jax.rewrite.cone.sketching import sketch_edit
from sva_jax.rewrite.derivatives import has_own_rules
from sva_jax.rewrite.forms import FastForms
from sva_jax.rewrite.hoisting import dependent, hoist
from sva_jax.rewrite.products import is_dense
from sva_jax.rewrite.program import Equation, Program, Rule, bind, bytes_of, dtypes, trace
from sva_jax.rewrite.work import work

_CALLS = 6  # how often an attack typically uses a kernel

# The cone costs a pass over the clean clip, and compiling. What it must save to repay them:
_LEAST_WORK = 1e6  # multiply-adds
_MOST_WORK = 0.5  # as a share of a whole pass
_MOST_WORK_IF_TRIED_OFTEN = 0.95
_FEW_FRAMES = 1 / 16  # searches try so small a share of the frames often


@dataclass(frozen=True)
class Cone:
    """An `Editor`, which knows what an edit costs."""

    editor: Editor
    share: float  # of a whole pass's work
    kept_bytes: int  # of the clean clip's activations

    def __call__(self, clip: Array) -> Callable[[Array, Array], Array]:
        return self.editor(clip)


def prepared(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """`fast(function)` for arguments like the examples. Call it outside loops.

    All work on the function's closure alone, such as transforming its kernels, is done now.
    """
    program, structure = trace(function, *examples)
    return hoist(_with_fast_forms(program)).as_function(structure, jit=_can_jit(program))


def editable(
    function: Callable[[Array], Array], like: Array, count: int, *, sketch: bool = False
) -> Cone | None:
    """A cheap way to evaluate changes to `count` frames of a clip, or None if there is none.

    Call it outside loops. `editor(clip)(frames, pixels)` equals `function` of the edited clip, and
    can be differentiated by `pixels`. This call does the work on the function's closure alone, and
    `editor(clip)` that on the clean clip. A `sketch` neglects what the function's hints allow, and
    multiplies in bfloat16.
    """
    program, structure = trace(function, like)
    if any(equation.effects for equation in program.equations):  # the cone would repeat them
        return None
    frames = jax.ShapeDtypeStruct((count,), jnp.int32)
    pixels = jax.ShapeDtypeStruct((count, *like.shape[1:]), like.dtype)
    try:
        edited = trace(
            partial(sketch_edit if sketch else follow_edit, program), like, frames, pixels
        )[0]
    except Exception as error:  # the function itself traced, so the fault is a rule's
        warnings.warn(f"Edits to this model will recompute the whole clip: {error!r}", stacklevel=1)
        return None
    in_full = work(dependent(program, program.inputs))
    in_cone = work(dependent(edited, edited.inputs[1:]))
    if not _pays(in_full, in_cone, count <= max(1, _FEW_FRAMES * like.shape[0])):
        return None
    edited = hoist(_with_fast_forms(_in_bfloat16(edited) if sketch else edited))
    clip_input, *edit_inputs = edited.inputs
    can_jit = _can_jit(program)

    def editor(clip: Array) -> Callable[[Array, Array], Array]:
        constants = {**edited.constants, clip_input: clip}
        rest = hoist(edited._replace(constants=constants, inputs=edit_inputs))
        logits = rest.as_function(structure, jit=can_jit)
        return lambda frames, pixels: logits(jnp.asarray(frames, jnp.int32), pixels)

    of_edit = edited._replace(inputs=edit_inputs, equations=dependent(edited, edit_inputs))
    kept = [one for one in of_edit.unmade() if one not in edited.constants]
    return Cone(editor, in_cone / max(in_full, 1), sum(map(bytes_of, kept)))


def _pays(in_full: float, in_cone: float, is_tried_often: bool) -> bool:
    share = _MOST_WORK_IF_TRIED_OFTEN if is_tried_often else _MOST_WORK
    return in_full >= _LEAST_WORK and in_cone <= share * in_full


def _in_bfloat16(edited: Program) -> Program:
    """Its dense layers on the edit. The clean clip's stay as they are, for XLA to share."""
    of_edit = set(map(id, dependent(edited, edited.inputs[1:])))

    def rule(equation: Equation, *inputs: Array) -> Any:
        if id(equation) in of_edit and is_dense(equation):
            return [
                jnp.dot(
                    *(x.astype(jnp.bfloat16) for x in inputs),
                    preferred_element_type=dtypes(equation.outvars)[0],
                )
            ]
        return bind(equation, *inputs)

    return _traced_with(edited, rule)


def _with_fast_forms(program: Program) -> Program:
    return _traced_with(program, FastForms(_CALLS))


def _traced_with(program: Program, rule: Rule) -> Program:
    examples = [variable.aval for variable in program.inputs]
    return trace(lambda *inputs: program.run(inputs, rule), *examples)[0]


def _can_jit(program: Program) -> bool:
    """Under jit, every loop that calls the program shares its trace and its derivative's.

    But a derivative rule may close over the weights unseen, and JAX refuses that inside a jit.
    """
    return not has_own_rules(program)
