"""What the attack maximises: `loss(logits, label)`, which grows as the label becomes unlikely.

A targeted attack maximises `-loss(logits, target)`.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

Loss = Callable[[Array, Array], Array]


def log_odds(logits: Float[Array, "*B K"], label: Int[Array, "*B"]) -> Float[Array, "*B"]:
    """logsumexp(other logits) - true logit. Unlike cross-entropy, it never saturates."""
    is_label = jax.nn.one_hot(label, logits.shape[-1], dtype=bool)
    others = jax.nn.logsumexp(jnp.where(is_label, -jnp.inf, logits), axis=-1)
    return others - jnp.sum(logits, axis=-1, where=is_label)


def cross_entropy(logits: Float[Array, "*B K"], label: Int[Array, "*B"]) -> Float[Array, "*B"]:
    """The paper's loss. In float32 its gradient is wrong past a logit gap of about 17."""
    is_label = jax.nn.one_hot(label, logits.shape[-1], dtype=bool)
    return -jnp.sum(jax.nn.log_softmax(logits), axis=-1, where=is_label)
