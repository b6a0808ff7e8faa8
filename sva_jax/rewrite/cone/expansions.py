"""Equations that the cone follows once they are spelled out in simpler ones.

Each entry gives a function of the equation's inputs that equals it, or None.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sva_jax.rewrite.cone.values import Changed, Edited
from sva_jax.rewrite.program import Equation, body, is_known, scan_operands, shapes

Expansion = Callable[..., Sequence[Array]] | None

_MOST_LAYERS = 48  # each is compiled by itself


def expansion(equation: Equation, *inputs: Any) -> Expansion:
    expand = _TABLE.get(equation.primitive.name)
    return expand(equation, *inputs) if expand else None


def _remat(equation: Equation, *_: Any) -> Expansion:
    """A patch is small enough to keep."""
    return lambda *inputs: body(equation).run(inputs)


def _scan_over_layers(equation: Equation, *inputs: Any) -> Expansion:
    """Unrolled, because each layer's patch may be wider than the last one's."""
    length, order = equation.params["length"], -1 if equation.params["reverse"] else 1
    is_over_changes = any(isinstance(x, Changed) for x in scan_operands(equation, inputs)[2])
    if is_over_changes or not 0 < length <= _MOST_LAYERS:
        return None

    def unrolled(*inputs: Array) -> list[Array]:
        (constants, carry, scanned), results = scan_operands(equation, inputs), []
        for index in range(length)[::order]:
            outputs = body(equation).run([*constants, *carry, *(x[index] for x in scanned)])
            carry = outputs[: len(carry)]
            results.append(outputs[len(carry) :])
        return [*carry, *map(jnp.stack, zip(*results[::order], strict=True))]

    return unrolled


def _sum(equation: Equation, x: Edited) -> Expansion:
    """Within each step first, so that only those sums are assembled."""
    (axis, outer, inner), shape, axes = x.timeline, x.clean.shape, equation.params["axes"]
    if axis not in axes or prod(shape[one] for one in axes) == x.length:
        return None
    within = [axis, axis + 2, *(one + 2 * (one > axis) for one in axes if one != axis)]

    def in_two_steps(y: Array) -> list[Array]:
        y = y.reshape(*shape[:axis], outer, x.length, inner, *shape[axis + 1 :])
        return [lax.reduce_sum(lax.reduce_sum(y, within), [axis - sum(one < axis for one in axes)])]

    return in_two_steps


def _split(equation: Equation, _: Edited) -> Expansion:
    ends, axis = np.cumsum([0, *equation.params["sizes"]]).tolist(), equation.params["axis"]
    return lambda x: [*map(partial(lax.slice_in_dim, x, axis=axis), ends, ends[1:])]


def _dynamic_slice(equation: Equation, x: Any, *start: Any) -> Expansion:
    sizes = equation.params["slice_sizes"]
    if (corner := _corner(equation, range(len(start)), start, sizes)) is None:
        return None
    return lambda x, *_: [lax.slice(x, corner, np.add(corner, sizes).tolist())]


def _dynamic_update(equation: Equation, x: Any, update: Any, *start: Any) -> Expansion:
    corner = _corner(equation, range(len(start)), start, shapes(equation.invars)[1])
    return corner and (lambda x, update, *_: [_placed(x, update, corner, adds=False)])  # type: ignore[return-value]


def _scatter(equation: Equation, x: Any, indices: Any, update: Any, *, adds: bool) -> Expansion:
    """One block, as in `x.at[:, 1:].set(y)`."""
    numbers, (_, index_shape, shape) = equation.params["dimension_numbers"], shapes(equation.invars)
    if len(index_shape) != 1 or not is_known(indices):
        return None
    sizes = np.expand_dims(np.broadcast_to(0, shape), numbers.inserted_window_dims).shape
    corner = _corner(equation, numbers.scatter_dims_to_operand_dims, np.asarray(indices), sizes)
    return corner and (lambda x, _, update: [_placed(x, update.reshape(sizes), corner, adds=adds)])  # type: ignore[return-value]


def _corner(equation: Equation, axes: Any, start: Any, sizes: Sequence[int]) -> list[int] | None:
    """Where a block begins, if that is known and the block lies inside the first operand."""
    if not all(map(is_known, start)):
        return None
    starts, shape = dict(zip(axes, map(int, start), strict=True)), shapes(equation.invars)[0]
    corner = [starts.get(axis, 0) for axis in range(len(shape))]
    return corner if min(corner) >= 0 and np.all(np.add(corner, sizes) <= shape) else None


def _placed(x: Array, block: Array, corner: list[int], *, adds: bool) -> Array:
    sides = zip(corner, x.shape, block.shape, strict=True)
    widths = [(start, length - start - size, 0) for start, length, size in sides]
    padded = lax.pad(block, np.zeros((), block.dtype), widths)
    if adds:
        return x + padded
    return lax.select(lax.pad(jnp.ones(block.shape, bool), False, widths), padded, x)


_TABLE: dict[str, Callable[..., Expansion]] = {
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "reduce_sum": _sum,
    "remat2": _remat,
    "scan": _scan_over_layers,
    "scatter": partial(_scatter, adds=False),
    "scatter-add": partial(_scatter, adds=True),
    "split": _split,
}
