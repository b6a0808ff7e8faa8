"""One step of supervised training, for any of our networks."""

from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import optax
from jax import Array

from sva_jax.core.losses import cross_entropy
from sva_jax.core.pixels import to_unit_range


class TrainingState(NamedTuple):
    variables: Any  # Flax's: "params" and "batch_stats"
    optimiser_state: optax.OptState


class Progress(NamedTuple):
    loss: Array
    accuracy: Array


def start_training(variables: Any, optimiser: optax.GradientTransformation) -> TrainingState:
    return TrainingState(variables, optimiser.init(variables["params"]))


@partial(jax.jit, static_argnames=["module", "optimiser"])
def training_step(
    module: nn.Module,
    optimiser: optax.GradientTransformation,
    state: TrainingState,
    clips: Array,
    labels: Array,
) -> tuple[TrainingState, Progress]:
    """Descends on the batch's cross-entropy, and updates BatchNorm's running statistics."""

    def loss_fn(params: Any) -> tuple[Array, tuple[Array, Any]]:
        variables = {**state.variables, "params": params}
        outputs = module.apply(variables, to_unit_range(clips), train=True, mutable="batch_stats")
        return cross_entropy(outputs[0], labels).mean(), outputs

    params = state.variables["params"]
    (loss, (logits, statistics)), gradient = jax.value_and_grad(loss_fn, has_aux=True)(params)
    updates, optimiser_state = optimiser.update(gradient, state.optimiser_state, params)
    variables = {**statistics, "params": optax.apply_updates(params, updates)}
    accuracy = (logits.argmax(axis=-1) == labels).mean()
    return TrainingState(variables, optimiser_state), Progress(loss, accuracy)
