"""What counts as fooling the model on one clip."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from sva_jax.core.classifier import Logits
from sva_jax.core.losses import Loss


@dataclass(frozen=True)
class Goal:
    """Any class but `label` or, if it is given, the class `target`."""

    label: Array
    target: Array | None
    loss_fn: Loss

    def loss(self, logits: Logits) -> Array:
        """The number to maximise."""
        loss = self.loss_fn(logits, self.label if self.target is None else self.target)
        if jnp.shape(loss) != ():
            raise ValueError(f"A loss gives one number for one clip, not shape {jnp.shape(loss)}.")
        return (loss if self.target is None else -loss).astype(logits.dtype)

    def is_met(self, logits: Logits) -> Array:
        prediction = logits.argmax()
        met = prediction != self.label if self.target is None else prediction == self.target
        return met & ~jnp.isnan(logits).any()

    def margin(self, logits: Logits) -> Array:
        """The gap in logits by which the goal is met. It is negative while it is not."""
        own = self.label if self.target is None else self.target
        lead = logits[own] - logits.at[own].set(-jnp.inf).max()
        return -lead if self.target is None else lead
