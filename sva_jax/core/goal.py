"""What an attack on one clip aims for. Whether it got there is for `verdict.decide` to say."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax

from sva_jax.core.losses import Loss
from sva_jax.core.shapes import Logits

NO_RIVAL = -1
_NEGLIGIBLE = 30  # a logit this far below the others adds nothing to a float32 softmax


@dataclass(frozen=True)
class Goal:
    """Any class but `label` or, if it is given, the class `target`."""

    label: Array
    target: Array | None
    loss_fn: Loss
    rival: Array | int | None = None  # the one wrong class to work on, or NO_RIVAL

    def loss(self, logits: Logits) -> Array:
        """The number to maximise. With a rival, it ignores the other wrong classes."""
        if self.rival is None:
            return self.own_loss(logits)
        classes = jnp.arange(len(logits))
        counts = (classes == self.label) | (classes == self.rival) | (self.rival == NO_RIVAL)
        floor = lax.stop_gradient(jnp.min(logits, where=counts, initial=jnp.inf)) - _NEGLIGIBLE
        return self.own_loss(jnp.where(counts, logits, floor))

    def own_loss(self, logits: Logits) -> Array:
        """The loss over all classes."""
        loss = self.loss_fn(logits, self.label if self.target is None else self.target)
        if jnp.shape(loss) != ():
            raise ValueError(f"A loss gives one number for one clip, not shape {jnp.shape(loss)}.")
        return (loss if self.target is None else -loss).astype(logits.dtype)

    def margin(self, logits: Logits) -> Array:
        """The gap in logits by which the goal is met. It is negative while it is not."""
        own = self.label if self.target is None else self.target
        lead = logits[own] - logits.at[own].set(-jnp.inf).max()
        return -lead if self.target is None else lead

    def rivals(self, logits: Logits) -> Array:
        """The wrong classes, likeliest first, if there is a choice among them."""
        if self.target is not None or len(logits) == 2:
            return jnp.zeros(0, jnp.int32)
        return jnp.argsort(-logits.at[self.label].set(-jnp.inf))[:-1].astype(jnp.int32)
