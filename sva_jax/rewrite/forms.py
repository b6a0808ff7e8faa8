"""The fast forms: a rule for each primitive that has one, and for those that hold a program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from sva_jax.rewrite import derivatives
from sva_jax.rewrite.cpu import grouped, pooling
from sva_jax.rewrite.cpu.convolution import convolve, convolve_transposed
from sva_jax.rewrite.cpu.relu import relu
from sva_jax.rewrite.cpu.window import Window
from sva_jax.rewrite.nesting import NESTING, with_bodies
from sva_jax.rewrite.products import mixed_product
from sva_jax.rewrite.program import (
    Equation,
    Outputs,
    Program,
    being_read,
    bind,
    body,
    dtypes,
    is_ordinary,
    nested,
    scan_operands,
    trace,
)
from sva_jax.rewrite.work import work

_FLOATS = jnp.bfloat16, jnp.float16, jnp.float32, jnp.float64
_MOST_UNROLLED = 12  # layers
_LARGE_LAYER = 1e7  # multiply-adds
_MOST_TAPS = 400  # of a kernel, not counting those that its strides fold away
_WIDEST_POOL = 16  # each offset within a window is an operation of its own


def fast[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The same function, with convolution, pooling and ReLU in the forms that suit the device.

    It must be traceable, as for `jax.jit`, and return arrays. Differentiate the fast function,
    rather than making a gradient fast.
    """

    @wraps(function, updated=())
    def rewritten(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if being_read.value:  # the pass that is reading will rewrite it
            return function(*arguments, **options)
        program, structure = trace(lambda: function(*arguments, **options))
        return structure.unflatten(map(jnp.asarray, program.run([], FastForms())))

    return rewritten


@dataclass(frozen=True)
class FastForms:
    """The pass's rule. With `calls`, kernels are transformed apart, for so many calls to share."""

    calls: int | None = None

    def __call__(self, equation: Equation, *inputs: Array) -> Sequence[Array]:
        name, outputs = equation.primitive.name, None
        if name in _OPERATIONS and is_ordinary(equation) and _has_one_float_type(equation):
            outputs = _OPERATIONS[name](self, equation, *inputs)
        elif derivatives.is_relu(equation):
            outputs = [relu(*inputs)]
        elif name == "dot_general" and is_ordinary(equation):
            outputs = mixed_product(equation, *inputs)
        elif name == "rsqrt" and is_ordinary(equation):
            outputs = _rsqrt(equation, *inputs)
        elif name in _CALLS and not _names_inside(equation).isdisjoint(_OPERATIONS):
            outputs = _CALLS[name](equation, *inputs)
        elif name == "scan" and _is_worth_unrolling(equation):
            outputs = with_bodies(_run, equation, *inputs, unroll=True)
        return bind(equation, *inputs) if outputs is None else outputs


def _has_one_float_type(equation: Equation) -> bool:
    types = dtypes([*equation.invars, *equation.outvars])
    return any(all(one == dtype for one in types) for dtype in _FLOATS)


def _convolution(forms: FastForms, equation: Equation, x: Array, kernel: Array) -> Outputs:
    params = equation.params
    (batch, channels, *space), (outputs, inputs, *taps), result_axes = params["dimension_numbers"]
    groups, spacing, added = params["feature_group_count"], params["lhs_dilation"], 3 - len(space)
    is_transposed = any(step > 1 for step in spacing)
    if added < 0 or params["batch_group_count"] > 1 or any(d > 1 for d in params["rhs_dilation"]):
        return None
    if prod(kernel.shape[axis] for axis in taps) > _MOST_TAPS * prod(params["window_strides"]):
        return None
    if is_transposed and (groups > 1 or max(params["window_strides"]) > 1):
        return None

    def on_cpu(x: Array, kernel: Array) -> list[Array]:
        x = lax.expand_dims(lax.transpose(x, (batch, *space, channels)), range(1, 1 + added))
        kernel = lax.expand_dims(lax.transpose(kernel, (*taps, inputs, outputs)), range(added))
        strides = spacing if is_transposed else params["window_strides"]
        windows = _windows(kernel.shape[added:3], strides, params["padding"])
        windows = (Window(1),) * added + windows
        form = partial(convolve, precision=params["precision"], calls=forms.calls)
        if is_transposed:
            y = convolve_transposed(form, x, kernel, windows)
        else:
            y = grouped.convolve(form, x, kernel, windows)
        y = lax.squeeze(y, range(1, 1 + added))
        order = result_axes[0], *result_axes[2:], result_axes[1]
        return [lax.transpose(y, [order.index(axis) for axis in range(y.ndim)])]

    if groups == 1 or groups == x.shape[channels] == kernel.shape[outputs]:
        return on_cpu(x, kernel)  # one primitive, which is the native one on an accelerator
    return lax.platform_dependent(x, kernel, cpu=on_cpu, default=partial(bind, equation))


def _pool(form: Callable[..., Array], _: FastForms, equation: Equation, x: Array) -> Outputs:
    params = equation.params
    sizes, dilations = params["window_dimensions"], params["base_dilation"]
    if any(d > 1 for d in (*dilations, *params["window_dilation"])):
        return None
    if not 1 < max(sizes, default=1) <= _WIDEST_POOL:
        return None
    return [form(x, _windows(sizes, params["window_strides"], params["padding"]))]


def _rsqrt(equation: Equation, x: Array) -> Outputs:
    """LayerNorm's, without its kept axis.

    XLA would drop that axis in a forward pass but not in a gradient's, and then no longer see that
    a search's two passes over the clean clip are the same.
    """
    if jnp.shape(x)[-1:] != (1,):
        return None
    return [bind(equation, lax.squeeze(x, [-1]))[0][..., None]]


def _windows(sizes: Sequence[int], strides: Sequence[int], padding: Any) -> tuple[Window, ...]:
    return tuple(
        Window(int(size), int(stride), (int(before), int(after)))
        for size, stride, (before, after) in zip(sizes, strides, padding, strict=True)
    )


def _run(program: Program, inputs: Sequence[Array]) -> list[Array]:
    return program.run(inputs, FastForms())


def _names_inside(equation: Equation) -> set[str]:
    return {inner.primitive.name for inner in nested([equation])}


def _is_worth_unrolling(equation: Equation) -> bool:
    """A few large layers. In a loop, their gradient keeps more, and a CPU pays for that memory."""
    _, carry, _ = scan_operands(equation, equation.invars)
    return (
        jax.default_backend() == "cpu"
        and bool(carry)
        and equation.params["length"] <= _MOST_UNROLLED
        and work(body(equation).equations) >= _LARGE_LAYER
        and "remat2" not in _names_inside(equation)
    )


def _custom_call(equation: Equation, *inputs: Array) -> Outputs:
    def derivative_for(moving: Sequence[int]) -> derivatives.Derivative:
        return fast(derivatives.derivative(equation, moving))

    return derivatives.joined(equation, lambda *xs: _run(body(equation), xs), derivative_for)(
        *inputs
    )


_OPERATIONS: dict[str, Callable[..., Outputs]] = {
    "conv_general_dilated": _convolution,
    "reduce_window_max": partial(_pool, pooling.max_pool),
    "reduce_window_sum": partial(_pool, pooling.sum_pool),
}
_CALLS: dict[str, Callable[..., Outputs]] = {
    **dict.fromkeys(NESTING, partial(with_bodies, _run)),
    **dict.fromkeys(derivatives.CUSTOM_CALLS, _custom_call),
}
