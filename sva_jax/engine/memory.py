"""About how many bytes one clip's passes hold on an accelerator, read from the model's program."""

from collections.abc import Iterable
from typing import Any

import jax
from jax import Array

from sva_jax import rewrite
from sva_jax.core.shapes import Forward
from sva_jax.rewrite import twins
from sva_jax.rewrite.hoisting import dependent
from sva_jax.rewrite.program import Program, bytes_of, nested, record, trace, variables

# A model outside JAX shows no program, and has only the quarter of a GPU that JAX leaves.
_OPAQUE = 512  # times the clip
_WHOLE_CLIPS, _REGIONS = 2, 9  # that a search holds: the clip and its gradient, and its state


def forward_bytes(forward: Forward, like: Any, key: Array | None, *, is_opaque: bool) -> int:
    return _transient(trace(forward, like, key)[0], like, is_opaque)


def gradient_bytes(forward: Forward, like: Any, key: Array, *, is_opaque: bool) -> int:
    """A forward pass's, and all that it keeps for the way back."""
    program = trace(forward, like, key)[0]
    transient = _transient(program, like, is_opaque)
    if is_opaque or not twins.has_gradient(program):
        return transient
    going = record(lambda x: jax.vjp(rewrite.fast(lambda x: forward(x, key)), x)[1], like)[0]
    kept = set(_made_by(dependent(going, going.inputs))) & set(variables(going.outputs))
    return transient + sum(map(bytes_of, kept))


def search_bytes(like: Any, count: int) -> int:
    """What a search on `count` frames holds between its passes, apart from a cone's activations."""
    return int(like.size * like.dtype.itemsize * (_WHOLE_CLIPS + _REGIONS * count / like.shape[0]))


def _transient(program: Program, like: Any, is_opaque: bool) -> int:
    """The clip, and all that the largest operation reads and writes."""
    clip = like.size * like.dtype.itemsize
    if is_opaque:
        return _OPAQUE * clip
    equations = [*nested(dependent(program, program.inputs))]
    made = set(_made_by(equations))  # so not the weights, which all clips share
    steps = (made.intersection(variables([*one.invars, *one.outvars])) for one in equations)
    return clip + max((sum(map(bytes_of, arrays)) for arrays in steps), default=0)


def _made_by(equations: Iterable[Any]) -> Iterable[Any]:
    return (one for equation in equations for one in equation.outvars)
