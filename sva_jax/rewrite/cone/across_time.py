"""Rules for equations whose time steps read a few others: windows, and moves along time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int

from sva_jax.rewrite.cone.axes import with_item
from sva_jax.rewrite.cone.values import (
    Changed,
    Edited,
    Reach,
    Timeline,
    Whole,
    clean_of,
    is_narrow,
    patch_steps,
    value_of,
)
from sva_jax.rewrite.cpu.window import Window
from sva_jax.rewrite.program import Equation, Outputs, bind, is_float, is_known, shapes

_MOST_STEPS = 2048  # reading a patch takes time by the square of this


def across_time(equation: Equation, *inputs: Any) -> Outputs:
    name = equation.primitive.name
    for x in inputs:
        if isinstance(x, Edited) and (
            x.timeline.outer > 1 or x.length * x.timeline.inner > _MOST_STEPS
        ):
            return None
    x, *others = (x.refined() if isinstance(x, Edited) else x for x in inputs)
    if name == "concatenate":
        return _concatenate(equation, x, *others)
    if name not in _RULES or not isinstance(x, Edited):
        return None
    if any(isinstance(other, Changed) for other in others):
        return None
    return _RULES[name](equation, x, *others)


def _reach_through(x: Edited, sources: Int[np.ndarray, "step source"]) -> Reach:
    """The reach once each step reads these, of which some may lie beyond the ends."""
    is_inside = (sources >= 0) & (sources < x.length)
    return np.any(x.reach[:, sources.clip(0, x.length - 1)] & is_inside, axis=2)


def _slide(
    equation: Equation,
    x: Edited,
    *others: Any,
    window: Window,
    fill: float,
    place: int,
    axis: int,
) -> Outputs:
    """The window is number `place` of the equation's, and time ends up on `axis`."""
    starts = np.arange(window.count(x.length)) * window.stride - window.padding[0]
    reach = _reach_through(x, starts[:, None] + np.arange(window.size))
    # Without gaps, so that each patch is a run of consecutive steps.
    reach = (reach.cumsum(axis=1) > 0) & (reach[:, ::-1].cumsum(axis=1)[:, ::-1] > 0)
    if not is_narrow(reach, x.frames):
        return None
    steps, time = patch_steps(reach, x.frames), x.timeline.axis
    sources = steps[:, :1] * window.stride - window.padding[0]
    inputs = x.read((sources + np.arange(window.span(steps.shape[1]))[None]).ravel(), fill)

    def on_patch(patch: Array) -> Array:
        unpadded = with_item(equation.params["padding"], place, (0, 0))
        return bind(equation, patch, *others, padding=unpadded)[0]

    if len(steps) == 1:
        patches = on_patch(inputs)
    else:
        inputs = inputs.reshape(*inputs.shape[:time], len(steps), -1, *inputs.shape[time + 1 :])
        patches = lax.collapse(jax.vmap(on_patch, time, axis)(inputs), axis, axis + 2)
    return [Edited(bind(equation, x.clean, *others)[0], patches, Timeline(axis), x.frames, reach)]


def _convolution(equation: Equation, x: Edited, kernel: Array) -> Outputs:
    params = equation.params
    inputs, taps, outputs = (axes[2:] for axes in params["dimension_numbers"])
    if x.timeline.axis not in inputs:
        return None
    place = inputs.index(x.timeline.axis)
    if params["lhs_dilation"][place] > 1:
        return None
    size = (kernel.shape[taps[place]] - 1) * params["rhs_dilation"][place] + 1
    window = Window(size, params["window_strides"][place], params["padding"][place])
    return _slide(equation, x, kernel, window=window, fill=0, place=place, axis=outputs[place])


def _pool(fill: float, equation: Equation, x: Edited) -> Outputs:
    params, axis = equation.params, x.timeline.axis
    if params["base_dilation"][axis] > 1 or not is_float(x.clean):
        return None
    size = (params["window_dimensions"][axis] - 1) * params["window_dilation"][axis] + 1
    window = Window(size, params["window_strides"][axis], params["padding"][axis])
    return _slide(equation, x, window=window, fill=fill, place=axis, axis=axis)


def _move(
    equation: Equation,
    x: Edited,
    *others: Any,
    sources: Int[np.ndarray, " step"],
    rest: Callable[[Array], list[Array]],
    fill: Any = None,
    axis: int | None = None,
) -> Outputs:
    """Each step is a copy of its source. `rest` does what the equation does to the other axes."""
    reach, (clean,) = _reach_through(x, sources[:, None]), bind(equation, x.clean, *others)
    if not is_narrow(reach, x.frames):  # such as the one frame that pads an end
        return [Whole(clean, rest(x.read(jnp.asarray(sources), fill))[0], np.any(reach, axis=1))]
    (patches,) = rest(x.read(jnp.take(sources, patch_steps(reach, x.frames).ravel()), fill))
    return [Edited(clean, patches, x.timeline if axis is None else Timeline(axis), x.frames, reach)]


def _slice(equation: Equation, x: Edited) -> Outputs:
    params, axis = equation.params, x.timeline.axis
    strides = params["strides"] or (1,) * x.clean.ndim
    cuts = [*zip(params["start_indices"], params["limit_indices"], strides, strict=True)]

    def rest(y: Array) -> list[Array]:
        return [lax.slice(y, *zip(*with_item(cuts, axis, (0, y.shape[axis], 1)), strict=True))]

    return _move(equation, x, sources=np.arange(*cuts[axis]), rest=rest)


def _reverse(equation: Equation, x: Edited) -> Outputs:
    others = tuple(axis for axis in equation.params["dimensions"] if axis != x.timeline.axis)
    rest = partial(bind, equation, dimensions=others)
    return _move(equation, x, sources=np.arange(x.length)[::-1], rest=rest)


def _pad(equation: Equation, x: Edited, fill: Any) -> Outputs:
    widths, axis = equation.params["padding_config"], x.timeline.axis
    before, _, between = widths[axis]
    sources, offsets = np.divmod(np.arange(shapes(equation.outvars)[0][axis]) - before, between + 1)

    def rest(y: Array) -> list[Array]:
        return bind(equation, y, fill, padding_config=with_item(widths, axis, (0, 0, 0)))

    return _move(equation, x, fill, sources=np.where(offsets, -1, sources), rest=rest, fill=fill)


def _gather(equation: Equation, x: Edited, indices: Any) -> Outputs:
    """A list of time steps, as in `x[:, steps]`."""
    numbers, time = equation.params["dimension_numbers"], x.timeline.axis
    if not is_known(indices) or indices.ndim != 2 or numbers.operand_batching_dims:
        return None
    sources = np.asarray(indices)[:, 0].astype(int)
    if equation.params["mode"] == lax.GatherScatterMode.CLIP:
        sources = sources.clip(0, x.length - 1)
    is_inside = np.all((sources >= 0) & (sources < x.length))
    if not (is_inside and numbers.start_index_map == numbers.collapsed_slice_dims == (time,)):
        return None
    (axis,) = set(range(x.clean.ndim)) - set(numbers.offset_dims)

    def rest(y: Array) -> list[Array]:
        sizes = with_item(equation.params["slice_sizes"], time, y.shape[time])
        return [jnp.moveaxis(lax.slice(y, [0] * y.ndim, sizes), time, axis)]

    return _move(equation, x, indices, sources=sources, rest=rest, axis=axis)


def _concatenate(equation: Equation, *pieces: Any) -> Outputs:
    axis, edited = equation.params["dimension"], [x for x in pieces if isinstance(x, Edited)]
    if any(x.timeline.axis != axis for x in edited):
        return None
    timeline, frames, count = Timeline(axis), edited[0].frames, len(edited[0].reach)
    lengths = [shape[axis] for shape in shapes(equation.invars)]

    def reach_of(x: Any, length: int) -> Reach:
        if isinstance(x, Edited):
            return x.reach
        reached_by = x.reached_by if isinstance(x, Changed) else np.zeros(count, bool)
        return reached_by[:, None].repeat(length, axis=1)

    reach = np.hstack([*map(reach_of, pieces, lengths, strict=True)])
    if not is_narrow(reach, frames):
        return None
    steps, patches = patch_steps(reach, frames).ravel(), None
    for x, length in zip(pieces, lengths, strict=True):
        own = x.read(steps) if isinstance(x, Edited) else timeline.take(value_of(x), steps)
        patches = own if patches is None else timeline.where(steps >= 0, own, patches)
        steps -= length
    assert patches is not None
    return [Edited(bind(equation, *map(clean_of, pieces))[0], patches, timeline, frames, reach)]


_RULES: dict[str, Callable[..., Outputs]] = {
    "conv_general_dilated": _convolution,
    "gather": _gather,
    "pad": _pad,
    "reduce_window_max": partial(_pool, -np.inf),
    "reduce_window_min": partial(_pool, np.inf),
    "reduce_window_sum": partial(_pool, 0),
    "rev": _reverse,
    "slice": _slice,
}
