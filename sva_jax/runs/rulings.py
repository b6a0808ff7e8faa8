"""Judging one clip outside the engine, as the engine would."""

from functools import partial

import jax
import numpy as np
from jax import Array

from sva_jax.core.goal import Goal
from sva_jax.engine.classifier import Classifier
from sva_jax.engine.draws import Ruling, vote
from sva_jax.runs.programs import classify


def ruling(
    model: Classifier,
    clip: np.ndarray,
    key: Array,
    label: int,
    target: int | None = None,
    top_k: int = 1,
) -> Ruling:
    """The logits of `model.judge`, and whether a random model's vote was clear enough to count."""
    if not model.random:
        return Ruling(classify(model, clip))  # type: ignore[arg-type]
    return jax.device_get(model.traits.run(partial(_vote, model, clip, key, label, target, top_k)))


@partial(jax.jit, static_argnums=5)
def _vote(
    model: Classifier, clip: Array, key: Array, label: Array, target: Array | None, top_k: int
) -> Ruling:
    return vote(lambda key: model(clip[None], key)[0], Goal(label, target, top_k=top_k), key)
