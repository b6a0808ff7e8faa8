"""Lets each call of a function write its large temporaries where the last call's were.

On a CPU, XLA gives its working memory back after every call, and faulting it in again takes a
fifth of a training step. A result that is donated to the next call stays in place.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np


def recycling(function: Callable[..., tuple[Any, Any]]) -> Callable[..., Any]:
    """Jits `function`, which returns (result, temporaries), and donates its first argument.

    The new function returns only the result. Its arguments must keep their shapes.
    """
    traced = jax.jit(function)
    if jax.default_backend() != "cpu" or jax.local_device_count() > 1:
        return jax.jit(lambda *inputs: traced(*inputs)[0], donate_argnums=0)

    @partial(jax.jit, donate_argnums=(0, 1), keep_unused=True)
    def overwriting(temporaries: Any, *inputs: Any) -> tuple[Any, Any]:
        return traced(*inputs)

    compiled = temporaries = None

    def call(*inputs: Any) -> Any:
        nonlocal compiled, temporaries
        if compiled is None:
            shapes = traced.eval_shape(*inputs)[1]
            temporaries = jax.tree.map(lambda one: np.empty(one.shape, one.dtype), shapes)
            compiled = overwriting.lower(temporaries, *inputs).compile()
        result, temporaries = compiled(temporaries, *inputs)
        return result

    return call
