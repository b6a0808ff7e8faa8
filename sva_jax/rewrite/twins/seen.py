"""A value that depends on the clip, and the gradient that reaches it or could."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sva_jax.rewrite.program import Equation, Program, trace

ARITHMETIC = frozenset(["add", "sub", "mul", "div", "neg"])
# Primitives that only move values about: those of one array, and all of them.
RESHAPING = frozenset(["reshape", "squeeze", "broadcast_in_dim", "transpose", "slice", "copy"])
MOVING = RESHAPING | {"rev", "concatenate", "stack", "tile", "pad"}
LINEAR = ARITHMETIC | MOVING | {"convert_element_type"}


class Seen(NamedTuple):
    """A value with a `slope` has no gradient yet, and gets that one when it is next used.

    A slope is an array of zeros that has a gradient. So integers can have one too.
    """

    value: Array
    is_own: bool = False  # whether the model's own gradient reaches it
    is_twin: bool = False  # whether a gradient that only the twin has does
    slope: Array | None = None
    yields_in: frozenset[str] = frozenset()  # operations where it gives way to the model's own

    @property
    def is_live(self) -> bool:
        return self.is_own or self.is_twin


def output_like(equation: Equation) -> Any:
    return equation.outvars[0].aval


def value_of(x: Any) -> Any:
    return x.value if isinstance(x, Seen) else x


def can_move(x: Any) -> bool:
    return isinstance(x, Seen) and (x.is_live or x.slope is not None)


def holds_gradient(x: Any) -> bool:
    """A cotangent would underflow in a float of 8 bits."""
    return jnp.issubdtype(x.dtype, jnp.inexact) and x.dtype.itemsize > 1


def moving(x: Any) -> Array:
    """Any value as float32, with the twin's gradient."""
    values = jnp.asarray(value_of(x)).astype(jnp.float32)
    return values + x.slope if isinstance(x, Seen) and x.slope is not None else values


def slope_of(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x - lax.stop_gradient(x), 0).astype(jnp.float32)


def settled(x: Any) -> Any:
    """With its slope as its gradient, if it can hold one."""
    if not isinstance(x, Seen) or x.slope is None or not holds_gradient(x.value):
        return x
    return Seen(x.value + x.slope.astype(x.value.dtype), is_twin=True)


def retraced(program: Program, function: Callable[..., Array]) -> Program:
    """The program of another function of the same inputs."""
    return trace(function, *(variable.aval for variable in program.inputs))[0]


def flattened(program: Program) -> Program:
    """With the equations of each `jit` in its place."""
    return retraced(program, lambda *inputs: program.run(inputs)[0])
