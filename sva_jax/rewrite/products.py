"""A product of bfloat16 operands with a float32 result, whose gradient is such a product too.

JAX's own rule multiplies the float32 cotangent by the bfloat16 kernel, at float32's speed.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from sva_jax.rewrite.program import Equation, Outputs, dtypes, shapes


def is_dense(equation: Equation) -> bool:
    """Whether it is a dense layer's product, with a matrix on the right."""
    if equation.primitive.name != "dot_general":
        return False
    x, kernel = shapes(equation.invars)
    axes = ((len(x) - 1,), (0,)), ((), ())
    return len(kernel) == 2 and equation.params["dimension_numbers"] == axes


def mixed_product(equation: Equation, x: Array, kernel: Array) -> Outputs:
    """The rule for `dot_general`."""
    types = dtypes([*equation.invars, *equation.outvars])
    if types != [jnp.bfloat16, jnp.bfloat16, jnp.float32] or not is_dense(equation):
        return None
    return [_product.bind(x, kernel, axis=0)]


def _multiply(x: Array, kernel: Array, *, axis: int) -> Array:
    """Contracts the last axis of x with this one of the kernel."""
    axes = ((1,), (axis,)), ((), ())
    rows = x.reshape(-1, x.shape[-1])
    # For a single row, XLA's CPU backend turns the whole kernel back into float32.
    padded = jnp.pad(rows, ((0, int(len(rows) == 1)), (0, 0)))
    products = lax.dot_general(padded, kernel, axes, None, jnp.float32)
    return products[: len(rows)].reshape(*x.shape[:-1], -1)


def _shape(x: Any, kernel: Any, *, axis: int) -> Any:
    return x.update(shape=(*x.shape[:-1], kernel.shape[1 - axis]), dtype=jnp.dtype("float32"))


def _to_x(slope: Array, x: Any, kernel: Array, *, axis: int) -> Array:
    return _product.bind(slope.astype(jnp.bfloat16), kernel, axis=1 - axis).astype(jnp.bfloat16)


def _to_kernel(slope: Array, x: Array, kernel: Any, *, axis: int) -> Array:
    return jnp.einsum("...i,...o->oi" if axis else "...i,...o->io", x, slope.astype(x.dtype))


def _batched(inputs: Any, axes: Any, *, axis: int) -> tuple[Array, int]:
    if axes[1] is not None:
        return jax.vmap(partial(_multiply, axis=axis), tuple(axes))(*inputs), 0
    return _product.bind(jnp.moveaxis(inputs[0], axes[0], 0), inputs[1], axis=axis), 0


_product = Primitive("mixed_product")
_product.def_impl(_multiply)
_product.def_abstract_eval(_shape)
ad.defbilinear(_product, _to_x, _to_kernel)
batching.primitive_batchers[_product] = _batched
mlir.register_lowering(_product, mlir.lower_fun(_multiply, multiple_results=False))
