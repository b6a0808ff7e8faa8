"""One step of supervised training, for any of our networks."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from sva_jax.core.losses import cross_entropy
from sva_jax.core.pixels import to_unit_range


class TrainingState(NamedTuple):
    variables: Any  # Flax's: "params" and "batch_stats"
    optimiser_state: optax.OptState


class Progress(NamedTuple):
    loss: Array  # NaN if the step diverged
    accuracy: Array


def sgd(
    rate: optax.ScalarOrSchedule, momentum: float, decay: float
) -> optax.GradientTransformation:
    """As PyTorch's, whose weight decay passes through the momentum."""
    return optax.chain(optax.add_decayed_weights(decay), optax.sgd(rate, momentum))


@dataclass(frozen=True)
class Trainer:
    """BatchNorm's statistics are the whole batch's, also when it is split over devices."""

    module: nn.Module
    optimiser: optax.GradientTransformation
    head_only: bool = False
    updates_statistics: bool = True  # otherwise BatchNorm uses its running ones, and keeps them

    def start(self, variables: Any) -> TrainingState:
        variables = jax.tree.map(jnp.array, variables)  # a copy, for `step` to use up
        return TrainingState(variables, self.optimiser.init(self._trained(variables)))

    @partial(jax.jit, static_argnames="self", donate_argnames="state")
    def step(
        self, state: TrainingState, clips: Array, labels: Array
    ) -> tuple[TrainingState, Progress]:
        """Descends on the batch's cross-entropy. The new state takes over the old one's memory."""

        def variables_with(trained: Any) -> Any:
            return {**state.variables, "params": {**state.variables["params"], **trained}}

        def loss_fn(trained: Any) -> tuple[Array, Any]:
            options: Any = {"train": self.updates_statistics, "mutable": "batch_stats"}
            outputs = self.module.apply(variables_with(trained), to_unit_range(clips), **options)
            return cross_entropy(outputs[0], labels).mean(), outputs

        trained = self._trained(state.variables)
        (loss, (logits, statistics)), gradient = jax.value_and_grad(loss_fn, has_aux=True)(trained)
        updates, optimiser_state = self.optimiser.update(gradient, state.optimiser_state, trained)
        variables = {**variables_with(optax.apply_updates(trained, updates)), **statistics}
        loss = jnp.where(jnp.isfinite(optax.tree.norm(updates)), loss, jnp.nan)
        accuracy = (logits.argmax(axis=-1) == labels).mean()
        return TrainingState(variables, optimiser_state), Progress(loss, accuracy)

    def _trained(self, variables: Any) -> Any:
        params = variables["params"]
        return {"head": params["head"]} if self.head_only else params
