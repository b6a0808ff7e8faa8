"""Rules for equations that leave each time step to itself. None means that this one does not."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import gcd, prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sva_jax.rewrite import derivatives
from sva_jax.rewrite.cone.axes import free_axes, resized_params, with_item
from sva_jax.rewrite.cone.values import (
    Changed,
    Edited,
    Timeline,
    Whole,
    clean_of,
    is_narrow,
    patch_steps,
)
from sva_jax.rewrite.program import Equation, Outputs, Program, bind, body, is_float, trace


def stepwise(equation: Equation, *inputs: Any) -> Outputs:
    if any(isinstance(x, Whole) for x in inputs):
        return None
    if equation.primitive.name == "reshape":
        return _reshape(equation, *inputs)
    if derivatives.is_relu(equation):
        (x,) = inputs
        return [replace(x, clean=jax.nn.relu(x.clean), patches=jax.nn.relu(x.patches))]
    if equation.primitive.name in derivatives.CUSTOM_CALLS:
        return _custom_call(equation, *inputs)
    return _along_a_free_axis(equation, *inputs)


def _along_a_free_axis(equation: Equation, *inputs: Any) -> Outputs:
    times = {index: x.timeline.axis for index, x in enumerate(inputs) if isinstance(x, Edited)}
    fitting = (a for a in free_axes(equation) if all(a.operands[i] == times[i] for i in times))
    if (axis := next(fitting, None)) is None or (aligned := _aligned(inputs)) is None:
        return None
    first = aligned[min(times)]

    def narrowed(x: Any, time: int | None) -> Array:
        if time is None:
            return x
        return _patches_of(x, replace(first, timeline=first.timeline._replace(axis=time)))

    params = resized_params(equation, axis, first.patches.shape[first.timeline.axis])
    patches = bind(equation, *map(narrowed, aligned, axis.operands, strict=True), **params)
    timeline = first.timeline._replace(axis=axis.result)
    return [
        replace(first, clean=clean, patches=patch, timeline=timeline)
        for clean, patch in zip(bind(equation, *map(clean_of, inputs)), patches, strict=True)
    ]


def _aligned(inputs: Sequence[Any]) -> list[Any] | None:
    """The inputs, with patches that hold the same time steps."""
    edited = [x for x in inputs if isinstance(x, Edited)]
    if len({(x.timeline.outer, x.clean.shape[x.timeline.axis]) for x in edited}) > 1:
        return None
    inner = gcd(*(x.timeline.inner for x in edited))
    reach = np.any([x.refined(inner).reach for x in edited], axis=0)
    if not is_narrow(reach, edited[0].frames):
        return None
    return [x.refined(inner).widened(reach) if isinstance(x, Edited) else x for x in inputs]


def _patches_of(x: Any, like: Edited) -> Array:
    if isinstance(x, Edited):
        return x.patches
    return like.timeline.take(x, patch_steps(like.reach, like.frames).ravel())


def _reshape(equation: Equation, x: Edited) -> Outputs:
    """Time keeps its place in memory. If it is split, the slower part stays time."""
    shape, order = equation.params["new_sizes"], equation.params["dimensions"]
    if order is not None:
        timeline = x.timeline._replace(axis=order.index(x.timeline.axis))
        clean, patches = (lax.transpose(one, order) for one in (x.clean, x.patches))
        x = replace(x, clean=clean, patches=patches, timeline=timeline)
    before = prod(x.clean.shape[: x.timeline.axis]) * x.timeline.outer
    axis = next((a for a in range(len(shape)) if prod(shape[: a + 1]) > before), None)
    if axis is None or before % prod(shape[:axis]) or prod(shape[: axis + 1]) % before:
        return None
    outer = before // prod(shape[:axis])
    x = x.coarsened(gcd(x.length, shape[axis] // outer))
    if not is_narrow(x.reach, x.frames):
        return None
    timeline = Timeline(axis, outer, shape[axis] // outer // x.length)
    patches = x.patches.reshape(with_item(shape, axis, -1))
    return [replace(x, clean=x.clean.reshape(shape), patches=patches, timeline=timeline)]


def _custom_call(equation: Equation, *inputs: Any) -> Outputs:
    """Its value and its own derivative must both be stepwise."""
    if (aligned := _aligned(inputs)) is None:
        return None
    outputs = _run_stepwise(body(equation), aligned)
    if not all(isinstance(y, Edited) for y in outputs):
        return None

    def changes_and_results(moving: Sequence[int]) -> tuple[list[Edited], list[Edited]]:
        moved = [aligned[index] for index in moving]
        return (moved, outputs) if derivatives.is_forward_mode(equation) else (outputs, moved)

    def derivative_for(moving: Sequence[int]) -> Callable[..., list[Array]]:
        changes, results = changes_and_results(moving)
        examples = [jax.typeof(clean_of(x)) for x in (*aligned, *changes)]
        rule = trace(derivatives.derivative(equation, moving), *examples)[0]
        return _on_patches(rule, [*aligned, None, *changes], results)

    arrays = [x.patches if isinstance(x, Edited) else lax.stop_gradient(x) for x in aligned]
    arrays.append(outputs[0].frames)
    moving = [i for i, x in enumerate(aligned) if isinstance(x, Edited) and is_float(x.clean)]
    try:
        changes = [x.patches for x in changes_and_results(moving)[0]]
        jax.eval_shape(derivative_for(moving), *arrays, *changes)
    except Exception:  # the user's rule mixes time steps, or refuses to run
        return None
    value = _on_patches(body(equation), [*aligned, None], outputs)
    patches = derivatives.joined(equation, value, derivative_for)(*arrays)
    results = zip(outputs, bind(equation, *map(clean_of, inputs)), patches, strict=True)
    return [replace(y, clean=clean, patches=patch) for y, clean, patch in results]


def _on_patches(
    program: Program, inputs_like: Sequence[Any], outputs_like: Sequence[Edited]
) -> Callable[..., list[Array]]:
    """The program as a function of patches, with the frame numbers where `inputs_like` has None.

    JAX may trace it long after this pass, so it uses no array of the pass's.
    """

    def function(*arrays: Array) -> list[Array]:
        pairs = list(zip(inputs_like, arrays, strict=True))
        (frames,) = (array for like, array in pairs if like is None)

        def wrapped(like: Any, array: Array) -> Any:
            if not isinstance(like, Edited):
                return array
            unread = jnp.zeros(like.clean.shape, like.clean.dtype)
            return replace(like, clean=unread, patches=array, frames=frames)

        outputs = _run_stepwise(program, [wrapped(*pair) for pair in pairs if pair[0] is not None])
        results = []
        for y, like in zip(outputs, outputs_like, strict=True):
            if isinstance(y, Whole) or (isinstance(y, Edited) and y.timeline != like.timeline):
                raise ValueError("The program mixes time steps.")
            results.append(_patches_of(y, replace(like, frames=frames)))
        return results

    return function


def _run_stepwise(program: Program, inputs: Sequence[Any]) -> list[Any]:
    """Whatever mixes time steps comes out as a `Whole`, whose value is not to be used."""
    reach = next(x.reach for x in inputs if isinstance(x, Edited))

    def rule(equation: Equation, *inputs: Any) -> Sequence[Any]:
        if equation.primitive.name in derivatives.CUSTOM_CALLS:  # the outermost rule decides
            return body(equation).run(inputs, rule)
        if not any(isinstance(x, Changed) for x in inputs):
            return bind(equation, *inputs)
        outputs = stepwise(equation, *inputs)
        if outputs and all(np.array_equal(y.reach, reach) for y in outputs):
            return outputs
        return [Whole(y, y, np.any(reach, 1)) for y in bind(equation, *map(clean_of, inputs))]

    return program.run(inputs, rule)
