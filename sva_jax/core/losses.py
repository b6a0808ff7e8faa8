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
    """A model's outputs or, if they come from softmaxes or sigmoids, what went into those."""
    has_16_bits = (outputs == lax.reduce_precision(outputs, 8, 10)).all()
    total, are_positive = outputs.sum(), (outputs >= 0).all()
    whole = jnp.where(has_16_bits, 1, jnp.maximum(jnp.round(total), 1))  # as for percentages
    are_shares = are_positive & (abs(total / whole - 1) < jnp.where(has_16_bits, 2**-7, 4e-6))
    # With only a few classes, logits too may all lie between 0 and 1.
    are_sigmoids = are_positive & (outputs <= 1).all() & ~are_shares & (len(outputs) >= 5)

    def log(values: Array, applies: Array) -> Array:
        return jnp.log(jnp.maximum(jnp.where(applies, values, 1), _LEAST_PROBABILITY))

    opened = log(outputs, are_shares | are_sigmoids) - log(1 + 2**-23 - outputs, are_sigmoids)
    return jnp.where(are_shares | are_sigmoids, opened, outputs)
