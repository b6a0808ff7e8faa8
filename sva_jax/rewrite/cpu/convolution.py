"""3D convolution as a JAX primitive: tiled on the CPU, native on GPU and TPU.

A primitive, rather than a custom VJP, because it keeps `jax.jvp` and higher derivatives, turns
`vmap` into a larger batch, and is traced only for the platform that will run it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from sva_jax.rewrite.cpu import depthwise, tiled
from sva_jax.rewrite.cpu.barrier import barrier
from sva_jax.rewrite.cpu.plan import Geometry, Plan, choose_plan
from sva_jax.rewrite.cpu.window import Window


class Reuse(NamedTuple):
    """How a kernel is expected to be used: by how many calls, of how many clips each."""

    calls: int
    batch: int


_reuse: ContextVar[Reuse | None] = ContextVar("reuse", default=None)


@contextmanager
def kernels_transformed_ahead(reuse: Reuse) -> Iterator[None]:
    """Traces kernel transforms as operations of their own, which can be hoisted out of loops."""
    token = _reuse.set(reuse)
    try:
        yield
    finally:
        _reuse.reset(token)


def convolve_natively(x: Array, kernel: Array, windows: tuple[Window, ...]) -> Array:
    """The plain form: (B, T, H, W, in) with a (T, H, W, in, out) kernel, or (T, H, W, 1, in)."""
    _, strides, padding = zip(*windows, strict=True)
    layout, groups = ("NTHWC", "THWIO", "NTHWC"), x.shape[-1] // kernel.shape[-2]
    return lax.conv_general_dilated(
        x, kernel, strides, padding, dimension_numbers=layout, feature_group_count=groups
    )


def convolve(x: Array, kernel: Array, windows: tuple[Window, ...]) -> Array:
    """Equals `convolve_natively`, in the form that suits the platform."""
    is_depthwise = kernel.shape[-2] < x.shape[-1]
    geometry = Geometry(x.shape[1:-1], windows, x.shape[-1], kernel.shape[-1], is_depthwise)
    call = _Call(geometry, jax.config.jax_default_matmul_precision)  # type: ignore[attr-defined]
    if (reuse := _reuse.get()) is None or is_depthwise:
        return _convolution.bind(x, kernel, call=call)
    plan = choose_plan(geometry, reuse.batch * len(x), reuse.calls, x.dtype.itemsize)
    transformed = tiled.transform_kernel(lax.stop_gradient(kernel), plan)
    return _convolution.bind(x, kernel, transformed, call=call._replace(plan=plan))


class _Call(NamedTuple):
    """The primitive's static half. With a plan, the transformed kernel is a third operand."""

    geometry: Geometry
    precision: str | None
    plan: Plan | None = None
    transposed: bool = False

    def result_shape(self, batch: int) -> tuple[int, ...]:
        if self.transposed:
            return (batch, *self.geometry.lengths, self.geometry.channels_in)
        return (batch, *self.geometry.output_lengths, self.geometry.channels_out)


def _on_cpu(x: Array, kernel: Array, transformed: Array | None = None, *, call: _Call) -> Array:
    if call.geometry.depthwise:
        form = depthwise.input_gradient if call.transposed else depthwise.convolve
        return form(x, kernel, call.geometry)
    plan = call.plan or choose_plan(call.geometry, len(x), 1, x.dtype.itemsize)
    if transformed is None and plan.is_winograd:
        # Transformed only once x is known, so that all layers share one piece of memory for it.
        x, kernel = barrier((x, kernel))
    if transformed is None:
        transformed = tiled.transform_kernel(kernel, plan)
    return (tiled.input_gradient if call.transposed else tiled.convolve)(x, transformed, plan)


def _natively(x: Array, kernel: Array, *_: Array, call: _Call) -> Array:
    forward = partial(convolve_natively, kernel=kernel, windows=call.geometry.windows)
    with jax.default_matmul_precision(call.precision):
        if not call.transposed:
            return forward(x)
        inputs = lax.full_like(x, 0, shape=call.result_shape(len(x)))
        return jax.linear_transpose(forward, inputs)(x)[0]


def _kernel_gradient(x: Array, dy: Array, kernel: Any, call: _Call) -> Array:
    def on_cpu(x: Array, dy: Array) -> Array:
        if call.geometry.depthwise:
            return depthwise.kernel_gradient(x, dy, call.geometry)
        plan = choose_plan(call.geometry, len(x), 1, x.dtype.itemsize)
        return tiled.kernel_gradient(x, dy, plan)

    def natively(x: Array, dy: Array) -> Array:
        forward = partial(_natively, x, call=call._replace(transposed=False))
        return jax.linear_transpose(forward, lax.full_like(x, 0, shape=kernel.shape))(dy)[0]

    return lax.platform_dependent(x, dy, cpu=on_cpu, default=natively)


def _transpose(cotangent: Any, x: Any, kernel: Any, *transformed: Array, call: _Call) -> list[Any]:
    cotangent = ad.instantiate_zeros(cotangent)
    if ad.is_undefined_primal(x):
        opposite = call._replace(transposed=not call.transposed)
        dx = _convolution.bind(cotangent, kernel, *transformed, call=opposite)
        return [dx, None, *(None for _ in transformed)]
    inputs, outputs = (cotangent, x) if call.transposed else (x, cotangent)
    return [None, _kernel_gradient(inputs, outputs, kernel.aval, call)]


def _jvp(operands: Any, tangents: Any, *, call: _Call) -> tuple[Array, Any]:
    (x, *kernels), (dx, dkernel, *_) = operands, tangents
    y = _convolution.bind(*operands, call=call)
    terms = []
    if not isinstance(dx, ad.Zero):
        terms.append(_convolution.bind(dx, *kernels, call=call))
    if not isinstance(dkernel, ad.Zero):
        terms.append(_convolution.bind(x, dkernel, call=call._replace(plan=None)))
    return y, reduce(lax.add, terms) if terms else lax.full_like(y, 0)


def _batch(operands: Any, axes: Any, *, call: _Call) -> tuple[Array, int]:
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
    if any(axis is not None for axis in axes[1:]):  # a batch of kernels
        stacked = [batching.bdim_at_front(*pair, size) for pair in zip(operands, axes, strict=True)]
        return lax.map(lambda one: _convolution.bind(*one, call=call), stacked), 0
    x = batching.bdim_at_front(operands[0], axes[0], size)
    y = _convolution.bind(lax.collapse(x, 0, 2), *operands[1:], call=call)
    return y.reshape(*x.shape[:2], *y.shape[1:]), 0


@partial(jax.jit, static_argnames="call")
def _compiled(*operands: Array, call: _Call) -> Array:
    return _convolution.bind(*operands, call=call)


def _eagerly(*operands: Array, call: _Call) -> Array:
    with jax.disable_jit(False):
        return _compiled(*operands, call=call)


_convolution = Primitive("convolution_3d")
_convolution.def_impl(_eagerly)
_convolution.def_abstract_eval(
    lambda x, *_, call: x.update(shape=call.result_shape(x.shape[0]), weak_type=False)
)
mlir.register_lowering(_convolution, mlir.lower_fun(_natively, multiple_results=False))
mlir.register_lowering(_convolution, mlir.lower_fun(_on_cpu, multiple_results=False), "cpu")
ad.primitive_jvps[_convolution] = _jvp
ad.primitive_transposes[_convolution] = _transpose
batching.primitive_batchers[_convolution] = _batch
