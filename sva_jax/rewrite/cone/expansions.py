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
from sva_jax.rewrite.hoisting import dependent
from sva_jax.rewrite.program import Equation, bind, body, is_known, scan_like, scan_operands, shapes
from sva_jax.rewrite.work import work

Expansion = Callable[..., Sequence[Array]] | None

_MOST_LAYERS = 48  # each is compiled by itself


def expansion(equation: Equation, *inputs: Any) -> Expansion:
    expand = _TABLE.get(equation.primitive.name)
    return expand(equation, *inputs) if expand else None


def _remat(equation: Equation, *_: Any) -> Expansion:
    """A patch is small enough to keep."""
    return lambda *inputs: body(equation).run(inputs)


def _scan(equation: Equation, *inputs: Any) -> Expansion:
    is_over_changes = any(isinstance(x, Changed) for x in scan_operands(equation, inputs)[2])
    return _scan_over_time(equation) if is_over_changes else _scan_over_layers(equation)


def _scan_over_time(equation: Equation) -> Expansion:
    """What a step makes of its own frame alone, such as a CNN before an LSTM, becomes a map."""
    step = body(equation)
    constants, carry, items = scan_operands(equation, step.inputs)
    of_carry = set(map(id, dependent(step, carry)))
    of_frame = [one for one in dependent(step, items) if id(one) not in of_carry]
    if not carry or 2 * work(of_frame) <= work(step.equations):
        return None
    moved = set(map(id, of_frame))
    rest = step._replace(equations=[one for one in step.equations if id(one) not in moved]).pruned()
    features = [one for one in rest.unmade() if one not in step.constants]
    rest = rest._replace(inputs=[*step.inputs, *features])
    describe = step._replace(inputs=[*constants, *items], outputs=features).pruned()

    def in_two_loops(*inputs: Array) -> list[Array]:
        shared, start, scanned = scan_operands(equation, inputs)
        described = lax.map(lambda frame: describe.run([*shared, *frame]), scanned)
        return scan_like(equation, rest.run, shared, start, [*scanned, *described])

    return in_two_loops


def _scan_over_layers(equation: Equation) -> Expansion:
    """Unrolled, because each layer's patch may be wider than the last one's."""
    length, order = equation.params["length"], -1 if equation.params["reverse"] else 1
    if not 0 < length <= _MOST_LAYERS:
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


def _concatenate(equation: Equation, *_: Any) -> Expansion:
    """Without its empty pieces, which a roll by 0 leaves."""
    if all(map(prod, shapes(equation.invars))):
        return None
    return lambda *pieces: [lax.concatenate([x for x in pieces if x.size], **equation.params)]


def _split(equation: Equation, _: Edited) -> Expansion:
    ends, axis = np.cumsum([0, *equation.params["sizes"]]).tolist(), equation.params["axis"]
    return lambda x: [*map(partial(lax.slice_in_dim, x, axis=axis), ends, ends[1:], strict=False)]


def _gather(equation: Equation, x: Any, indices: Any) -> Expansion:
    """A table of time steps, as in `x[:, windows]`, is a list of them and a reshape."""
    numbers, shape = equation.params["dimension_numbers"], shapes(equation.outvars)[0]
    listed = sorted(set(range(len(shape))) - set(numbers.offset_dims))
    if len(listed) < 2 or listed[-1] - listed[0] >= len(listed):
        return None
    if not is_known(indices) or numbers.operand_batching_dims:
        return None
    offsets = (axis - (len(listed) - 1) * (axis > listed[0]) for axis in numbers.offset_dims)
    numbers = numbers._replace(offset_dims=tuple(offsets))
    flat = np.asarray(indices).reshape(-1, indices.shape[-1])
    return lambda x, _: [bind(equation, x, flat, dimension_numbers=numbers)[0].reshape(shape)]


def _dynamic_slice(equation: Equation, x: Any, *start: Any) -> Expansion:
    sizes = equation.params["slice_sizes"]
    if (corner := _corner(equation, range(len(start)), start, sizes)) is None:
        return None
    return lambda x, *_: [lax.slice(x, corner, np.add(corner, sizes).tolist())]


def _dynamic_update(equation: Equation, x: Any, update: Any, *start: Any) -> Expansion:
    corner = _corner(equation, range(len(start)), start, shapes(equation.invars)[1])
    if corner is None:
        return None
    return lambda x, update, *_: [_placed(x, update, corner, adds=False)]


def _scatter(equation: Equation, x: Any, indices: Any, update: Any, *, adds: bool) -> Expansion:
    """One block, as in `x.at[:, 1:].set(y)`."""
    numbers, (_, index_shape, shape) = equation.params["dimension_numbers"], shapes(equation.invars)
    if len(index_shape) != 1 or not is_known(indices):
        return None
    sizes = np.expand_dims(np.broadcast_to(0, shape), numbers.inserted_window_dims).shape
    corner = _corner(equation, numbers.scatter_dims_to_operand_dims, np.asarray(indices), sizes)
    if corner is None:
        return None
    return lambda x, _, update: [_placed(x, update.reshape(sizes), corner, adds=adds)]


def _corner(equation: Equation, axes: Any, start: Any, sizes: Sequence[int]) -> list[int] | None:
    """Where a block begins, if that is known and the block lies inside the first operand."""
    if not all(map(is_known, start)):
        return None
    starts, shape = dict(zip(axes, map(int, start), strict=True)), shapes(equation.invars)[0]
    corner = [starts.get(axis, 0) for axis in range(len(shape))]
    return (
        corner if min(corner, default=0) >= 0 and np.all(np.add(corner, sizes) <= shape) else None
    )


def _placed(x: Array, block: Array, corner: list[int], *, adds: bool) -> Array:
    sides = zip(corner, x.shape, block.shape, strict=True)
    widths = [(start, length - start - size, 0) for start, length, size in sides]
    padded = lax.pad(block, np.zeros((), block.dtype), widths)
    if adds:
        return x + padded
    return lax.select(lax.pad(jnp.ones(block.shape, bool), False, widths), padded, x)


_TABLE: dict[str, Callable[..., Expansion]] = {
    "concatenate": _concatenate,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "gather": _gather,
    "reduce_sum": _sum,
    "remat2": _remat,
    "scan": _scan,
    "scatter": partial(_scatter, adds=False),
    "scatter-add": partial(_scatter, adds=True),
    "split": _split,
}
