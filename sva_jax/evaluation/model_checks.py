"""Faults of a model that would make a whole run meaningless, looked for before it."""

import jax
import numpy as np

from sva_jax.core.pixels import LEVELS
from sva_jax.core.problem import NoGradientError
from sva_jax.engine.api import mog_scores
from sva_jax.engine.classifier import Classifier
from sva_jax.runs.programs import call_cached, classify

_ROUNDING = 1e-4


def check_model(title: str, model: Classifier, clip: np.ndarray) -> None:
    """Raises on softmax output, unannounced randomness, coupled clips or a zero gradient."""
    key = jax.random.key(0)
    if not np.isfinite(classify(model, clip, key)).all():
        return  # nothing can be told from it, and its records will be flagged
    is_ours = model.traits.is_vetted
    try:
        if not is_ours:
            _check_logits(model, clip, key)
        # For a user's model, this refuses a softmax too.
        if not call_cached(mog_scores, model, clip[None], np.zeros(1, int), key).any():
            raise ValueError(
                "Its gradient is zero everywhere, so every attack would be blind and it would "
                "look robust. Look for rounding or stop_gradient in it."
            )
    except NoGradientError:
        pass  # it is a fault only under a method that needs one, which then says so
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
