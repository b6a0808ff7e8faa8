"""Calls with a derivative rule of their own (`custom_jvp`, `custom_vjp`), which a pass must keep.

A pass rewrites such a call's value and its derivative apart, and then joins them again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from sva_jax.rewrite.program import Equation, Program, bind, body, is_float, is_known, nested, trace

CUSTOM_CALLS = ("custom_jvp_call", "custom_vjp_call")

Arrays = Sequence[Array]
# Takes the inputs, and then the tangents of some inputs or the cotangents of all outputs.
Derivative = Callable[..., Arrays]


def is_forward_mode(equation: Equation) -> bool:
    return equation.primitive.name == "custom_jvp_call"


def derivative(equation: Equation, moving: Sequence[int]) -> Derivative:
    """The call's own rule, with respect to the inputs that have these numbers."""

    def rule(*arguments: Array) -> Arrays:
        inputs, changes = arguments[: len(equation.invars)], arguments[len(equation.invars) :]

        def call(*moved: Array) -> list[Array]:
            return bind(equation, *_replaced(inputs, moving, moved))

        start = tuple(inputs[index] for index in moving)
        if is_forward_mode(equation):
            return jax.jvp(call, start, changes)[1]
        return jax.vjp(call, *start)[1](list(changes))

    return rule


def joined(
    equation: Equation,
    value: Callable[..., Arrays],
    derivative_for: Callable[[Sequence[int]], Derivative],
) -> Callable[..., Arrays]:
    """`value`, with a stand-in for `derivative(equation, moving)` as its rule."""

    def jvp(inputs: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        moving = [index for index, one in enumerate(tangents) if type(one) is not SymbolicZero]
        changes = derivative_for(moving)(*inputs, *(tangents[index] for index in moving))
        return forward_mode(*inputs), list(changes)

    def forward(*inputs: Any) -> tuple[Arrays, Any]:
        values = [one.value for one in inputs]
        moving = {index: None for index, one in enumerate(inputs) if one.perturbed}
        return reverse_mode(*values), (values, moving)

    def backward(kept: Any, cotangents: Arrays) -> tuple[Any, ...]:
        inputs, moving = kept
        changes = derivative_for([*moving])(*inputs, *map(_instantiated, cotangents))
        return tuple(_replaced([None] * len(inputs), [*moving], changes))

    forward_mode, reverse_mode = jax.custom_jvp(value), jax.custom_vjp(value)
    forward_mode.defjvp(jvp, symbolic_zeros=True)
    reverse_mode.defvjp(forward, backward, symbolic_zeros=True)
    return forward_mode if is_forward_mode(equation) else reverse_mode


def is_relu(equation: Equation) -> bool:
    """Whether this is `jax.nn.relu`, by its value and its derivative. A name would not tell."""
    if not is_forward_mode(equation) or len(equation.invars) != 1:
        return False
    like = equation.invars[0].aval
    if not is_float(like) or _formulas(body(equation), "x") != ["max(x, 0)"]:
        return False
    rule = trace(derivative(equation, [0]), like, like)[0]
    return _formulas(rule, "x", "dx") == ["select_n(gt(x, 0), 0, dx)"]


def has_own_rules(program: Program) -> bool:
    """Whether any call in it, other than a ReLU, has a derivative rule of its own."""
    calls = (e for e in nested(program.equations) if e.primitive.name in CUSTOM_CALLS)
    return not all(map(is_relu, calls))


def _formulas(program: Program, *names: str) -> list[str]:
    def word(x: Any) -> str:
        if isinstance(x, str):
            return x
        return "0" if is_known(x) and np.ndim(x) == 0 and str(x) in ("0", "0.0") else "?"

    def spell(equation: Equation, *inputs: Any) -> list[str]:
        name, words = equation.primitive.name, ", ".join(map(word, inputs))
        if name == "broadcast_in_dim" and words == "0":
            return [words]
        return [f"{name}({words})"[:80]] * len(equation.outvars)

    return [*map(word, program.run(names, spell))]


def _replaced(values: Sequence[Any], places: Sequence[int], new: Sequence[Any]) -> list[Any]:
    changes = dict(zip(places, new, strict=True))
    return [changes.get(index, value) for index, value in enumerate(values)]


def _instantiated(cotangent: Any) -> Any:
    if type(cotangent) is not SymbolicZero:
        return cotangent
    return (jnp if is_float(cotangent) else np).zeros(cotangent.shape, cotangent.dtype)
