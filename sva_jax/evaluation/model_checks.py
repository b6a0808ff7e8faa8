"""Faults of a model that would make a whole run meaningless, looked for before it."""

import jax
import numpy as np

from sva_jax.core.pixels import LEVELS
from sva_jax.engine.classifier import Classifier
from sva_jax.runs.programs import classify

_ROUNDING = 1e-4


def check_model(title: str, model: Classifier, clip: np.ndarray) -> None:
    """Raises on unannounced randomness, and on clips that affect each other."""
    key = jax.random.key(0)
    # Nothing can be told from logits that are not finite, and their records will be flagged.
    if not model.traits.is_vetted and np.isfinite(classify(model, clip, key)).all():
        try:
            _check_logits(model, clip, key)
        except ValueError as error:
            raise ValueError(f"Model {title!r}: {error}") from None


def _check_logits(model: Classifier, clip: np.ndarray, key: jax.Array) -> None:
    def logits(neighbour: np.ndarray) -> np.ndarray:
        # A new function is traced anew, so even randomness from Python or NumPy shows.
        fresh = Classifier(
            lambda *inputs: model.apply_fn(*inputs), model.params, random=model.random
        )
        return np.asarray(fresh(np.stack([clip, neighbour]), key))[0]

    def differ(first: np.ndarray, second: np.ndarray) -> bool:
        return np.abs(first - second).max() > _ROUNDING * np.abs(first).max()

    alone = logits(clip)
    if differ(alone, logits(clip)):
        raise ValueError(
            "It gives two answers for one clip. Turn dropout off or, if it is meant to be "
            "random, take a key and pass random=True."
        )
    if differ(alone, logits(LEVELS - clip // 4)):
        raise ValueError(
            "A clip's logits depend on the others in its batch. Is BatchNorm in training mode?"
        )
