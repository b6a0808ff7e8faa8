"""What the attack maximises: `loss(logits, label)`, which grows as the label becomes unlikely.

A targeted attack maximises `-loss(logits, target)`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

Loss = Callable[[Array, Array], Array]

_LEAST_PROBABILITY = 1e-37  # its reciprocal, in the gradient, still fits float32


def log_odds(logits: Float[Array, "*B K"], label: Int[Array, "*B"]) -> Float[Array, "*B"]:
    """logsumexp(other logits) - true logit. Unlike cross-entropy, it never saturates."""
    is_label = jax.nn.one_hot(label, logits.shape[-1], dtype=bool)
    others = jax.nn.logsumexp(jnp.where(is_label, -jnp.inf, logits), axis=-1)
    return others - jnp.sum(logits, axis=-1, where=is_label)


def cross_entropy(logits: Float[Array, "*B K"], label: Int[Array, "*B"]) -> Float[Array, "*B"]:
    """The paper's loss. In float32 its gradient is wrong past a logit gap of about 17."""
    is_label = jax.nn.one_hot(label, logits.shape[-1], dtype=bool)
    return -jnp.sum(jax.nn.log_softmax(logits), axis=-1, where=is_label)


def as_logits(outputs: Float[Array, " K"]) -> Float[Array, " K"]:
    """A model's outputs or, if they are probabilities, their logarithms, which do not saturate."""
    has_16_bits = (outputs == lax.reduce_precision(outputs, 8, 10)).all()
    sums_to_one = abs(outputs.sum() - 1) < jnp.where(has_16_bits, 2**-7, 1e-5)
    are_probabilities = (outputs >= 0).all() & sums_to_one
    positive = jnp.maximum(jnp.where(are_probabilities, outputs, 1), _LEAST_PROBABILITY)
    return jnp.where(are_probabilities, jnp.log(positive), outputs)
