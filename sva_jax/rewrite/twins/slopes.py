"""The smooth stand-in for each primitive that has no useful gradient.

A rule takes the equation and its inputs, and gives a float32 array of the output's shape. Only that
array's gradient is used.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from sva_jax.rewrite.program import Equation, bind, is_float
from sva_jax.rewrite.twins.seen import (
    ARITHMETIC,
    MOVING,
    Seen,
    can_move,
    moving,
    output_like,
    slope_of,
    value_of,
)

Rule = Callable[..., Array | None]

_RIPPLE = 20  # radians. A wave that the values span this widely is noise to any step.
_SATURATED = 10  # the size of its inputs past which a tanh or a sigmoid is a threshold
_TABLE_PARTS = 16  # a table's slope is taken over a sixteenth of it each way, to span plateaus


def _size(x: Array) -> Array:
    return lax.stop_gradient(jnp.sqrt(jnp.mean(x**2)))


def _soft_sign(x: Array) -> Array:
    return x / (_size(x) / 4 + jnp.abs(x) + 1e-30)


def _identity(_: Equation, *inputs: Any) -> Array:
    return sum(moving(x) for x in inputs if can_move(x))  # type: ignore[return-value]


def _threshold(direction: int, _: Equation, left: Any, right: Any = 0) -> Array:
    return direction * _soft_sign(moving(left) - moving(right)) / 2


def _equality(direction: int, _: Equation, left: Any, right: Any) -> Array | None:
    """Between integers, as in a one-hot code: a pull towards the neighbouring values."""
    if is_float(jnp.asarray(value_of(left))):
        return None
    return direction / (1 + (moving(left) - moving(right)) ** 2)


def _bitwise(equation: Equation, left: Any, right: Any) -> Array:
    if output_like(equation).dtype != bool:  # a mask of bits is a rounding
        return _identity(equation, left, right)
    first, second = moving(left), moving(right)
    overlap = {"and": None, "or": 1, "xor": 2}[equation.primitive.name]
    return first * second if overlap is None else first + second - overlap * first * second


def _shift(direction: int, _: Equation, x: Any, bits: Any) -> Array:
    return moving(x) * 2.0 ** (direction * moving(value_of(bits)))


def _bitcast(equation: Equation, x: Any) -> Array | None:
    return moving(x) if output_like(equation).shape == x.value.shape else None


def _wave(equation: Equation, x: Any) -> Array:
    angles = moving(x)
    return jnp.where(_size(angles - angles.mean()) > _RIPPLE, 0, bind(equation, angles)[0])


def _saturating(equation: Equation, x: Any) -> Array:
    x = moving(x)
    return jnp.where(_size(x) > _SATURATED, _soft_sign(x), bind(equation, x)[0])


def _choice(equation: Equation, which: Any, *cases: Any) -> Array | None:
    """Between values without a gradient of their own, the condition is all that can move."""
    if any(isinstance(case, Seen) and case.is_own for case in cases):
        return None
    (chosen,) = bind(equation, value_of(which), *map(moving, cases))
    has_integers_moving = not is_float(output_like(equation)) and any(map(can_move, cases))
    if not can_move(which) or len(cases) != 2 or has_integers_moving:
        return chosen
    jump = lax.stop_gradient(moving(cases[1]) - moving(cases[0]))
    return chosen + jnp.where(jnp.isfinite(jump), jump, 0) * which.slope


def _lookup(equation: Equation, table: Any, indices: Any) -> Array | None:
    """The table's slope along each index."""
    if not can_move(indices):
        return None
    numbers, values = equation.params["dimension_numbers"], moving(table)
    look_up = partial(bind, equation, mode=lax.GatherScatterMode.CLIP, fill_value=None)
    (smooth,), places = look_up(values, indices.value), indices.value.astype(jnp.int32)
    for column, axis in enumerate(numbers.start_index_map):
        reach = 1 if isinstance(table, Seen) else max(1, values.shape[axis] // _TABLE_PARTS)
        (above,), (below,) = (
            look_up(values, places.at[..., column].add(d)) for d in (reach, -reach)
        )
        change = lax.expand_dims(indices.slope[..., column], numbers.offset_dims)
        smooth += lax.stop_gradient(above - below) / (2 * reach) * change
    return smooth


def as_floats(equation: Equation, *inputs: Any) -> Array:
    """The same operation on floats."""
    data = _DATA_INPUTS.get(equation.primitive.name, len(inputs))
    types = {"preferred_element_type": None, "fill_value": None}
    changes = {name: value for name, value in types.items() if name in equation.params}
    return bind(equation, *map(moving, inputs[:data]), *map(value_of, inputs[data:]), **changes)[0]


def _remainder(_: Equation, x: Any, divisor: Any) -> Array:
    """What is left over is small and sawtoothed, so `x - x % k` moves as x does."""
    return 0 * slope_of(moving(x) + moving(divisor))


ROUNDINGS: dict[str, Rule] = {
    **dict.fromkeys(["round", "floor", "ceil"], _identity),
    **dict.fromkeys(["and", "or", "xor"], _bitwise),
    "not": lambda _, x: -moving(x),
    "shift_left": partial(_shift, 1),
    **dict.fromkeys(["shift_right_logical", "shift_right_arithmetic"], partial(_shift, -1)),
    "bitcast_convert_type": _bitcast,
    "rem": _remainder,
    **dict.fromkeys(["sin", "cos", "tan"], _wave),
    "select_n": _choice,
    "gather": _lookup,
}
THRESHOLDS: dict[str, Rule] = {
    **dict.fromkeys(["gt", "ge"], partial(_threshold, 1)),
    **dict.fromkeys(["lt", "le"], partial(_threshold, -1)),
    "sign": partial(_threshold, 2),
    "eq": partial(_equality, 1),
    "ne": partial(_equality, -1),
}
SATURATING: dict[str, Rule] = dict.fromkeys(["tanh", "logistic", "erf"], _saturating)

# Operations that a slope passes through as the value does. The cheap ones do so for floats too.
_DATA_INPUTS = {"gather": 1, "dynamic_slice": 1, "dynamic_update_slice": 2}
CHEAP = frozenset([*MOVING, *ARITHMETIC, "max", "min", "clamp", "reduce_sum"])
ON_INTEGERS = CHEAP | {
    *_DATA_INPUTS,
    *("abs", "square", "integer_pow", "cumsum", "reduce_max", "reduce_min"),
    *("dot_general", "conv_general_dilated", "reduce_window_sum", "reduce_window_max"),
}
