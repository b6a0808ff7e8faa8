"""Bridges whatever preprocessing stands before a network, without needing to understand it.

A *front* runs from a picture to the last value of the same shape, through more than an affine map.
Its bridge is the mix of colours that best explains its output by its input.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Var

from sva_jax.rewrite.hoisting import dependent
from sva_jax.rewrite.program import Equation, Program, bind, is_float, shapes, variables
from sva_jax.rewrite.twins.seen import LINEAR, flattened, retraced

_RIDGE = 1e-4  # a grey video's colours are all one


class _Front(NamedTuple):
    start: Var
    end: Var


def bridge_front(program: Program, *, keeps_values: bool) -> Program | None:
    """With `keeps_values` only the gradient takes the bridge (BPDA, Athalye et al. 2018)."""
    flat, colours = flattened(program), shapes(program.inputs)[0][-1]
    if not (fronts := _fronts(flat, colours)):
        return None

    def twin(clip: Array, key: Array) -> Array:
        sources: dict[Var, Array] = {}

        def crossed(variable: Var, value: Array) -> Array:
            for start, end in fronts:
                if variable is end:
                    line = _fitted(sources[start], lax.stop_gradient(value), colours)
                    held = lax.stop_gradient(value - line)
                    value = line + held if keeps_values else line
                if variable is start:
                    sources[start], value = value, lax.stop_gradient(value)
            return value

        def rule(equation: Equation, *inputs: Any) -> Sequence[Any]:
            return [*map(crossed, equation.outvars, bind(equation, *inputs), strict=True)]

        return flat.run([crossed(flat.inputs[0], clip), key], rule)[0]

    return retraced(flat, twin)


def _fronts(program: Program, colours: int) -> list[_Front]:
    equations = dependent(program, program.inputs[:1])
    made = [(-1, program.inputs[0])]
    made += [(place, y) for place, equation in enumerate(equations) for y in equation.outvars]
    varying = {variable for _, variable in made}
    pictures: dict[tuple[int, ...], list[tuple[int, Var]]] = {}
    for place, variable in made:
        shape = _squeezed(variable.aval)
        if is_float(variable.aval) and len(shape) >= 3 and (colours in shape or colours == 1):
            pictures.setdefault(shape, []).append((place, variable))

    def is_linear(equation: Equation) -> bool:
        name, count = equation.primitive.name, len(varying.intersection(variables(equation.invars)))
        is_product = name in ("mul", "div") and count > 1
        return name in LINEAR and not is_product and is_float(equation.outvars[0].aval)

    fronts, reached = [], -1
    for (first, start), *_, (last, end) in (found for found in pictures.values() if found[1:]):
        if first >= reached and not all(map(is_linear, equations[first + 1 : last + 1])):
            fronts.append(_Front(start, end))
            reached = last
    return fronts


def _fitted(source: Array, result: Array, colours: int) -> Array:
    """The affine map of `source`'s colours that is nearest to `result`, as a function of it."""
    shape = _squeezed(source)
    shape = (*shape, 1) if colours == 1 else shape
    axis = len(shape) - 1 - shape[::-1].index(colours)
    x, y = (jnp.moveaxis(z.reshape(shape), axis, -1).astype(jnp.float32) for z in (source, result))
    rows_x, rows_y = (lax.stop_gradient(z).reshape(-1, colours) for z in (x, y))
    mean_x, mean_y = rows_x.mean(axis=0), rows_y.mean(axis=0)
    rows_x, rows_y = rows_x - mean_x, rows_y - mean_y
    spread = rows_x.T @ rows_x
    ridge = (_RIDGE * jnp.trace(spread) + 1e-30) * jnp.eye(colours)
    # Along colours that the clip lacks, the mix falls back to one slope for all.
    slope = jnp.vdot(rows_x, rows_y) / jnp.trace(spread + ridge)
    mix = jnp.linalg.solve(spread + ridge, rows_x.T @ rows_y + slope * ridge)
    line = jnp.matmul(x - mean_x, mix, precision="highest") + mean_y
    return jnp.moveaxis(line, -1, axis).reshape(result.shape).astype(result.dtype)


def _squeezed(array: Any) -> tuple[int, ...]:
    return tuple(size for size in array.shape if size > 1)
