"""3D convolution as a JAX primitive: tiled on the CPU, native on GPU and TPU.

A primitive, rather than a custom VJP, because it keeps `jax.jvp` and higher derivatives, turns
`vmap` into a larger batch, and is traced only for the platform that will run it.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from sva_jax.core.pixels import at_least_float32
from sva_jax.rewrite.cpu import depthwise, tiled
from sva_jax.rewrite.cpu.tiling import Geometry, Tiling, choose_tiling
from sva_jax.rewrite.cpu.window import Window


def convolve(
    x: Array,
    kernel: Array,
    windows: tuple[Window, ...],
    precision: lax.PrecisionLike = None,
    calls: int | None = None,
) -> Array:
    """(B, T, H, W, in) with a (T, H, W, in, out) kernel, or with a depthwise (T, H, W, 1, in).

    With `calls`, the kernel is transformed by operations of their own, which can be hoisted out of
    a loop that makes about so many calls.
    """
    is_depthwise = kernel.shape[-2:] == (1, x.shape[-1])
    geometry = Geometry(x.shape[1:-1], windows, x.shape[-1], kernel.shape[-1], is_depthwise)
    if calls is None or is_depthwise:
        return _convolution.bind(x, kernel, call=_Call(geometry, precision))
    tiling = choose_tiling(geometry, len(x), calls)
    transformed = tiled.transform_kernel(at_least_float32(lax.stop_gradient(kernel)), tiling)
    return _convolution.bind(x, kernel, transformed, call=_Call(geometry, precision, tiling))


def convolve_transposed(
    form: Callable[..., Array], x: Array, kernel: Array, windows: tuple[Window, ...]
) -> Array:
    """Slides the kernel over x with its values spread by the strides: the transpose of `form`."""
    lengths, mirrored = [], []
    for length, (size, stride, (before, after)) in zip(x.shape[1:-1], windows, strict=True):
        lengths.append((length - 1) * stride + before + after - size + 2)
        mirrored.append(Window(size, stride, (size - 1 - before, size - 1 - after)))
    flipped = jnp.flip(kernel, (0, 1, 2)).swapaxes(-1, -2)
    y = lax.full_like(x, 0, shape=(len(x), *lengths, kernel.shape[-1]))
    return jax.vjp(lambda y: form(y, flipped, tuple(mirrored)), y)[1](x)[0]


class _Call(NamedTuple):
    """The primitive's static half. With a tiling, the transformed kernel is a third operand."""

    geometry: Geometry
    precision: lax.PrecisionLike
    tiling: Tiling | None = None
    transposed: bool = False

    def result_shape(self, batch: int) -> tuple[int, ...]:
        if self.transposed:
            return (batch, *self.geometry.lengths, self.geometry.channels_in)
        return (batch, *self.geometry.output_lengths, self.geometry.channels_out)


def _in_32_bits(form: Callable[..., Array]) -> Callable[..., Array]:
    """16 bits are too few for Winograd's transforms, which save more than 16 bits would."""
    return lambda *xs, **static: form(*map(at_least_float32, xs), **static).astype(xs[0].dtype)


@_in_32_bits
def _on_cpu(x: Array, kernel: Array, transformed: Array | None = None, *, call: _Call) -> Array:
    if call.geometry.depthwise:
        form = depthwise.input_gradient if call.transposed else depthwise.convolve
        return form(x, kernel, call.geometry)
    tiling = call.tiling or choose_tiling(call.geometry, len(x), 1)
    if transformed is None and tiling.is_winograd:
        # Transformed only once x is known, so that all layers share one piece of memory for it.
        x, kernel = lax.optimization_barrier((x, kernel))
    if transformed is None:
        transformed = tiled.transform_kernel(kernel, tiling)
    return (tiled.input_gradient if call.transposed else tiled.convolve)(x, transformed, tiling)


def _natively(x: Array, kernel: Array, *_: Array, call: _Call) -> Array:
    lengths, windows, channels, *_rest = call.geometry
    # A 2D convolution came here with an axis added, and must not leave as a 3D one.
    added = next((a for a in (0, 1) if (lengths[a], windows[a]) != (1, Window(1))), 2)
    _sizes, strides, padding = zip(*windows[added:], strict=True)
    space = "THW"[added:]

    def forward(x: Array) -> Array:
        y = lax.conv_general_dilated(
            lax.squeeze(x, range(1, 1 + added)),
            lax.squeeze(kernel, range(added)),
            strides,
            padding,
            dimension_numbers=(f"N{space}C", f"{space}IO", f"N{space}C"),
            feature_group_count=channels // kernel.shape[-2],
            precision=call.precision,
        )
        return lax.expand_dims(y, range(1, 1 + added))

    if not call.transposed:
        return forward(x)
    return jax.linear_transpose(forward, lax.full_like(x, 0, shape=call.result_shape(len(x))))(x)[0]


def _kernel_gradient(x: Array, dy: Array, kernel: Any, call: _Call) -> Array:
    @_in_32_bits
    def on_cpu(x: Array, dy: Array) -> Array:
        if call.geometry.depthwise:
            return depthwise.kernel_gradient(x, dy, call.geometry)
        tiling = choose_tiling(call.geometry, len(x), 1)
        return tiled.kernel_gradient(x, dy, tiling)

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
        terms.append(_convolution.bind(x, dkernel, call=call._replace(tiling=None)))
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
