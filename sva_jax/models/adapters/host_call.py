"""A call from a compiled program to a Python function of NumPy arrays.

`jax.pure_callback` hands over JAX arrays, whose copying can wait for the very threads that are
waiting for the callback, and it logs each exception. This primitive does neither.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

Row = tuple[tuple[int, ...], Any]  # the shape and dtype of one row of a result

_host_call = Primitive("host_call")
_host_call.multiple_results = True


def call_on_host(
    function: Callable[..., Sequence[np.ndarray]], rows: Sequence[Row], *inputs: Array
) -> list[Array]:
    """All inputs and results share their first axis, and `vmap` only makes that longer."""
    return _host_call.bind(*inputs, function=function, rows=tuple(rows))


_host_call.def_impl(lambda *inputs, **params: jax.jit(partial(_host_call.bind, **params))(*inputs))


@_host_call.def_abstract_eval
def _shapes(first: Any, *others: Any, function: Any, rows: Sequence[Row]) -> list[Any]:
    return [jax.core.ShapedArray((first.shape[0], *shape), dtype) for shape, dtype in rows]


def _batched(inputs: Sequence[Array], axes: Sequence[int | None], **params: Any) -> Any:
    pairs = list(zip(inputs, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    stacked = (
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in pairs
    )
    results = _host_call.bind(*(jax.lax.collapse(x, 0, 2) for x in stacked), **params)
    return [x.reshape(size, -1, *x.shape[1:]) for x in results], [0] * len(results)


def _lowered(context: Any, *inputs: Any, function: Any, rows: Any) -> Any:
    avals = context.avals_in, context.avals_out
    options: Any = {"has_side_effect": False, "returns_token": False}
    return mlir.emit_python_callback(context, function, None, list(inputs), *avals, **options)[0]


batching.primitive_batchers[_host_call] = _batched
mlir.register_lowering(_host_call, _lowered, cacheable=False)
