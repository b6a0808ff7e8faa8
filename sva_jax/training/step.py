"""One step of supervised training, for any of our networks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from sva_jax.core.losses import cross_entropy
from sva_jax.core.pixels import to_unit_range
from sva_jax.rewrite import fast
from sva_jax.training.recycling import recycling


class TrainingState(NamedTuple):
    variables: Any  # Flax's: "params" and "batch_stats"
    optimiser_state: optax.OptState


class Progress(NamedTuple):
    loss: Array  # NaN if the step diverged
    accuracy: Array


Step = Callable[[TrainingState, ArrayLike, ArrayLike], tuple[TrainingState, Progress]]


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
        variables = jax.tree.map(jnp.array, variables)  # a copy, for the steps to use up
        return TrainingState(variables, self.optimiser.init(self._trained(variables)))

    def stepper(self) -> Step:
        """A function that descends on a batch's cross-entropy. It uses up the state it is given."""
        return recycling(self._step)

    def _step(
        self, state: TrainingState, clips: Array, labels: Array
    ) -> tuple[tuple[TrainingState, Progress], Any]:
        def variables_with(trained: Any) -> Any:
            return {**state.variables, "params": {**state.variables["params"], **trained}}

        @fast
        def loss_fn(trained: Any) -> tuple[Array, Any]:
            options: Any = {"train": self.updates_statistics, "mutable": ["batch_stats"]}
            made: Any
            with _noting_convolutions() as seen:
                logits, made = self.module.apply(
                    variables_with(trained), to_unit_range(clips), **options
                )
            # The backward pass keeps these anyway, if BatchNorm uses the batch's statistics.
            kept = list(seen.values()) if self.updates_statistics else []
            return cross_entropy(logits, labels).mean(), (logits, made, kept)

        trained = self._trained(state.variables)
        with_gradient = jax.value_and_grad(loss_fn, has_aux=True)
        (loss, (logits, statistics, kept)), gradient = with_gradient(trained)
        updates, optimiser_state = self.optimiser.update(gradient, state.optimiser_state, trained)
        trained = optax.apply_updates(trained, updates)
        state = TrainingState({**variables_with(trained), **statistics}, optimiser_state)
        loss = jnp.where(jnp.isfinite(optax.tree.sum(trained)), loss, jnp.nan)
        accuracy = (logits.argmax(axis=-1) == labels).mean()
        return (state, Progress(loss, accuracy)), (kept, gradient)

    def _trained(self, variables: Any) -> Any:
        params = variables["params"]
        return {"head": params["head"]} if self.head_only else params


@contextmanager
def _noting_convolutions() -> Iterator[dict[int, Array]]:
    """Collects each array that enters or leaves a convolution, once."""
    seen: dict[int, Array] = {}

    def note(method: Callable[..., Array], inputs: Any, options: Any, context: Any) -> Array:
        output = method(*inputs, **options)
        if isinstance(context.module, nn.Conv):
            seen.update({id(array): array for array in (*inputs, output)})
        return output

    with nn.intercept_methods(note):
        yield seen
