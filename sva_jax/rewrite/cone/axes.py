"""For each primitive, the axes along which it treats every position alike and by itself.

If time lies on such an axis, the primitive can run on a few time steps as it would on all.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from sva_jax.rewrite.program import Equation, scan_operands, shapes

_NO_WINDOW = 1, 1, 1, (0, 0)  # size, stride, spacing of the inputs, padding


class FreeAxis(NamedTuple):
    operands: tuple[int | None, ...]  # None for an operand that is the same all along it
    result: int


def free_axes(equation: Equation) -> Iterable[FreeAxis]:
    find = _TABLE.get(equation.primitive.name)
    return find(equation, **equation.params) if find else ()


def resized_params(equation: Equation, axis: FreeAxis, size: int) -> dict[str, Any]:
    """The params that spell out the axis's size, for another size."""
    if equation.primitive.name == "scan":
        return {"length": size}
    sliced = axis.operands[0] if set(axis.operands[1:]) <= {None} else None
    places = {"shape": axis.result, "limit_indices": axis.result, "slice_sizes": sliced}
    return {
        name: with_item(equation.params[name], place, size)
        for name, place in places.items()
        if name in equation.params and place is not None
    }


def with_item(items: Iterable[Any], index: int, item: Any) -> tuple[Any, ...]:
    return tuple(item if place == index else old for place, old in enumerate(items))


def _all_but(equation: Equation, busy: Iterable[int]) -> Iterator[FreeAxis]:
    """Operands line up with the result, or are scalars, or are broadcast from a size of 1."""
    result, operands = shapes(equation.outvars)[0], shapes(equation.invars)
    for axis in set(range(len(result))) - set(busy):
        lined_up = [len(shape) == len(result) and shape[axis] == result[axis] for shape in operands]
        yield FreeAxis(tuple(axis if is_so else None for is_so in lined_up), axis)


def _of_first(equation: Equation, pairs: Iterable[tuple[int, int]]) -> list[FreeAxis]:
    """From (axis of the first operand, axis of the result). No other operand has them."""
    others = [None] * (len(equation.invars) - 1)
    return [FreeAxis((source, *others), target) for source, target in pairs]


def _without(equation: Equation, removed: Iterable[int]) -> list[FreeAxis]:
    kept = _other_axes(equation.invars[0], removed)
    return _of_first(equation, ((source, target) for target, source in enumerate(kept)))


def _other_axes(atom: Any, *groups: Iterable[int]) -> list[int]:
    return sorted(set(range(atom.aval.ndim)).difference(*groups))


def _uncut(equation: Equation, **_: Any) -> list[FreeAxis]:
    sizes = zip(shapes(equation.invars)[0], shapes(equation.outvars)[0], strict=True)
    return _of_first(equation, ((axis, axis) for axis, (a, b) in enumerate(sizes) if a == b))


def _broadcast(equation: Equation, broadcast_dimensions: Any, shape: Any, **_: Any) -> Any:
    pairs = zip(enumerate(broadcast_dimensions), shapes(equation.invars)[0], strict=True)
    return _of_first(equation, (pair for pair, size in pairs if size == shape[pair[1]]))


def _pad(equation: Equation, padding_config: Any, **_: Any) -> Any:
    return _all_but(equation, (axis for axis, widths in enumerate(padding_config) if any(widths)))


def _stack(equation: Equation, axis: int, **_: Any) -> Any:
    sources = _other_axes(equation.invars[0])
    return [FreeAxis((one,) * len(equation.invars), one + (one >= axis)) for one in sources]


def _product(equation: Equation, dimension_numbers: Any, **_: Any) -> Any:
    left, right = zip(*dimension_numbers, strict=True)
    pairs = [
        *zip(left[1], right[1], strict=True),
        *((axis, None) for axis in _other_axes(equation.invars[0], *left)),
        *((None, axis) for axis in _other_axes(equation.invars[1], *right)),
    ]
    return [FreeAxis(pair, result) for result, pair in enumerate(pairs)]


def _convolution(equation: Equation, **params: Any) -> Any:
    (inputs, taps, outputs), kernel = params["dimension_numbers"], shapes(equation.invars)[1]
    sizes = [kernel[axis] for axis in taps[2:]]
    windows = zip(
        sizes, params["window_strides"], params["lhs_dilation"], params["padding"], strict=True
    )
    places = [place for place, window in enumerate(windows, 2) if window == _NO_WINDOW]
    places += [0] * (params["batch_group_count"] == 1)
    return _of_first(equation, ((inputs[place], outputs[place]) for place in places))


def _pool(equation: Equation, **params: Any) -> Any:
    names = "window_dimensions", "window_strides", "base_dilation", "padding"
    windows = enumerate(zip(*(params[name] for name in names), strict=True))
    return _all_but(equation, (axis for axis, window in windows if window != _NO_WINDOW))


def _transpose(equation: Equation, permutation: Any, **_: Any) -> Any:
    return _of_first(equation, ((source, target) for target, source in enumerate(permutation)))


def _gather(equation: Equation, dimension_numbers: Any, slice_sizes: Any, **_: Any) -> Any:
    numbers, operand = dimension_numbers, equation.invars[0]
    sliced = _other_axes(operand, numbers.collapsed_slice_dims, numbers.operand_batching_dims)
    for source, target in zip(sliced, numbers.offset_dims, strict=True):
        is_whole = slice_sizes[source] == shapes([operand])[0][source]
        if is_whole and source not in numbers.start_index_map:
            yield FreeAxis((source, None), target)
    paired = zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True)
    operand_axis = dict(paired)
    for source, target in enumerate(_other_axes(equation.outvars[0], numbers.offset_dims)):
        yield FreeAxis((operand_axis.get(source), source), target)


def _map(equation: Equation, **_: Any) -> Any:
    """A `scan` without a carry."""
    constants, carry, scanned = scan_operands(equation, equation.invars)
    return [] if carry else [FreeAxis((None,) * len(constants) + (0,) * len(scanned), 0)]


_ELEMENTWISE = """
    abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp complex conj
    convert_element_type copy cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt
    imag integer_pow is_finite le lgamma log log1p logistic lt max min mul name ne neg nextafter not
    one_minus_square or pow real reduce_precision rem round rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh sqrt square stop_gradient sub tan tanh
    xor
"""
_REDUCTIONS = "argmax argmin reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum"
_ALONG_AN_AXIS = "cumlogsumexp cummax cummin cumprod cumsum split top_k"

_TABLE: dict[str, Callable[..., Iterable[FreeAxis]]] = {
    **dict.fromkeys(_ELEMENTWISE.split(), lambda e, **_: _all_but(e, ())),
    **dict.fromkeys(_REDUCTIONS.split(), lambda e, axes, **_: _without(e, axes)),
    **dict.fromkeys(_ALONG_AN_AXIS.split(), lambda e, axis, **_: _all_but(e, [axis])),
    **dict.fromkeys(("reduce_window_max", "reduce_window_min", "reduce_window_sum"), _pool),
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda e, dimension, **_: _all_but(e, [dimension]),
    "conv_general_dilated": _convolution,
    "dot_general": _product,
    "dynamic_slice": _uncut,
    "fft": lambda e, fft_lengths, **_: _all_but(e, _other_axes(e.invars[0])[-len(fft_lengths) :]),
    "gather": _gather,
    "pad": _pad,
    "rev": lambda e, dimensions, **_: _all_but(e, dimensions),
    "scan": _map,
    "slice": _uncut,
    "sort": lambda e, dimension, **_: _all_but(e, [dimension]),
    "squeeze": lambda e, dimensions, **_: _without(e, dimensions),
    "stack": _stack,
    "tile": _uncut,
    "transpose": _transpose,
    "unstack": lambda e, axis, **_: _without(e, [axis]),
}
