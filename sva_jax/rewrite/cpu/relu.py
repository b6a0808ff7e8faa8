"""A ReLU whose gradient keeps one byte a value, not the float activations.

The barriers hold XLA to that: it would rather keep the floats and compare them later.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax


@jax.custom_jvp
def relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


@relu.defjvp
def _relu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,), (dx,) = primals, tangents
    y = relu(x)
    if jax.default_backend() == "gpu":  # where the next kernel can compute y for itself
        active = lax.optimization_barrier(y > 0)
    else:
        y = lax.optimization_barrier(y)
        y, active = lax.optimization_barrier((y, y > 0))
    return y, lax.select(active, dx, lax.full_like(dx, 0))
