"""Twins of a model, whose gradients pass through what hides the model's own.

Each pass takes a function of a clip and a key, with an example of each. It gives another such
function, or None if it finds nothing to change. docs/hidden-gradients.md explains them.
"""

from collections.abc import Callable
from functools import partial

import jax
from jax import Array

from sva_jax.core.shapes import Clip, Forward
from sva_jax.rewrite.derivatives import CUSTOM_CALLS, is_relu
from sva_jax.rewrite.program import Program, nested, trace
from sva_jax.rewrite.twins.front import bridge_front
from sva_jax.rewrite.twins.head import cut_head, open_head
from sva_jax.rewrite.twins.seen import retraced
from sva_jax.rewrite.twins.slopes import SATURATING
from sva_jax.rewrite.twins.steps import OPAQUE, pass_through

_HIDING_PLACES = OPAQUE | {
    *CUSTOM_CALLS,
    *SATURATING,
    "stop_gradient",
    "exp",
    "sin",
    "gather",
    "sort",
}

_Step = Callable[[Program], Program | None]


def _twin(steps: tuple[_Step, ...], forward: Forward, like: Clip, key: Array) -> Forward | None:
    twin = program = trace(forward, like, key)[0]
    for step in steps:
        twin = step(twin) or twin
    return None if twin is program else lambda clip, key: twin.run([clip, key])[0]


def seen_through(forward: Forward, like: Clip, key: Array) -> Forward | None:
    """Passes the gradient through roundings, tables and the like, and opens a saturating head."""
    return _twin((open_head, pass_through), forward, like, key)


def bypassed(forward: Forward, like: Clip, key: Array) -> Forward | None:
    """Trusts less: no preprocessing's gradient, head, custom rule or saturated unit."""
    steps = partial(pass_through, distrusts=True), partial(bridge_front, keeps_values=True)
    return _twin((cut_head, *steps), forward, like, key)


def unaware(forward: Forward, like: Clip, key: Array) -> Forward | None:
    """Leaves the preprocessing out, values and all."""
    bare = _twin((partial(bridge_front, keeps_values=False),), forward, like, key)
    return bare and (seen_through(bare, like, key) or bare)


def has_gradient(program: Program) -> bool:
    if not any(equation.primitive.name in OPAQUE for equation in nested(program.equations)):
        return True
    try:
        retraced(program, jax.grad(lambda *inputs: program.run(inputs)[0].sum()))
    except ValueError, NotImplementedError:
        return False
    return True


def may_hide(program: Program) -> bool:
    """False for a network of linear layers, normalisation, pooling and ReLU."""
    equations = nested(program.equations)
    return any(e.primitive.name in _HIDING_PLACES and not is_relu(e) for e in equations)
