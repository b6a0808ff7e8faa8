"""What an attack on one clip aims for. Whether it got there is for `verdict.decide` to say."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

from sva_jax.core.losses import Loss, as_logits, log_odds
from sva_jax.core.shapes import Logits

NO_RIVAL = -1
_NEGLIGIBLE = 30  # a logit this far below the others adds nothing to a float32 softmax


@dataclass(frozen=True)
class Goal:
    """To push `label` out of the `top_k` classes or, if there is a `target`, that into them."""

    label: Array
    target: Array | None
    loss_fn: Loss = log_odds
    rival: Array | int | None = None  # the one wrong class to work on, or NO_RIVAL
    top_k: int = 1
    may_see_probabilities: bool = False  # from a softmax that no twin could open

    def loss(self, logits: Logits) -> Array:
        """The number to maximise. With a rival, it ignores the other wrong classes."""
        if self.rival is None:
            return self.own_loss(logits)
        classes = jnp.arange(len(logits))
        counts = (classes == self.label) | (classes == self.rival) | (self.rival == NO_RIVAL)
        return self._loss(_only(counts, self.as_logits(logits)))

    def own_loss(self, logits: Logits) -> Array:
        """The loss over all classes."""
        return self._loss(self.as_logits(logits))

    def margin(self, logits: Logits) -> Array:
        """The gap in logits by which the goal is met. It is negative while it is not."""
        logits = self.as_logits(logits)
        lead = logits[self._own] - self._leaders(logits)[0][-1]
        return -lead if self.target is None else lead

    def rivals(self, logits: Logits) -> Array:
        """The wrong classes, likeliest first, if there is a choice among them."""
        if self.target is not None or len(logits) == 2 or self.top_k > 1:
            return jnp.zeros(0, jnp.int32)
        return jnp.argsort(-logits.at[self.label].set(-jnp.inf))[:-1].astype(jnp.int32)

    def as_logits(self, outputs: Logits) -> Logits:
        return as_logits(outputs) if self.may_see_probabilities else outputs

    @property
    def _own(self) -> Array:
        return self.label if self.target is None else self.target

    def _leaders(self, logits: Logits) -> tuple[Array, Array]:
        """The `top_k` best logits of the other classes, and those classes."""
        return lax.top_k(logits.at[self._own].set(-jnp.inf), self.top_k)

    def _loss(self, logits: Logits) -> Array:
        loss = self.loss_fn(logits if self.top_k == 1 else self._as_top_1(logits), self._own)
        if jnp.shape(loss) != ():
            raise ValueError(f"A loss gives one number for one clip, not shape {jnp.shape(loss)}.")
        return (loss if self.target is None else -loss).astype(logits.dtype)

    def _as_top_1(self, logits: Logits) -> Logits:
        """Logits in which the k-th best of the other classes is the one to pass."""
        leading, leaders = self._leaders(logits)
        if self.target is None:  # all k must pass the label, so the laggards among them count
            logits = logits.at[leaders[-1]].set(-jax.nn.logsumexp(-leading))
        return _only(jnp.ones(len(logits), bool).at[leaders[:-1]].set(False), logits)


def _only(counts: Array, logits: Logits) -> Logits:
    floor = lax.stop_gradient(jnp.min(logits, where=counts, initial=jnp.inf)) - _NEGLIGIBLE
    return jnp.where(counts, logits, floor)
