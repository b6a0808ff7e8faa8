"""How many videos an evaluation hands to the engine at a time."""

from functools import partial
from math import ceil, prod
from typing import NamedTuple

import jax
import numpy as np

from sva_jax.engine.chunks import choose_chunks
from sva_jax.engine.classifier import Classifier
from sva_jax.engine.views import AS_WRITTEN
from sva_jax.evaluation.plan import Plan
from sva_jax.methods.stepper import Stepper

_MOST_CLIPS_A_DEVICE = 32
_MOST_CLIPS_A_LANE = 16  # enough that the wait for the last few counts for little
_MOST_BYTES = 2**31  # of clips


class Sizes(NamedTuple):
    at_once: int  # over all devices
    stepping: int  # for methods that stop early, whose lanes then take the next clip
    lanes: int  # on each device


def choose_sizes(plan: Plan) -> Sizes:
    config = plan.config
    most = config.batch_size or config.chunk_size or _MOST_CLIPS_A_DEVICE
    lanes = min(most, *(_fitting(model, most, config.chunk_size) for model in plan.models.values()))
    at_once = (config.batch_size or lanes) * jax.local_device_count()
    if lanes == 1 or not any(isinstance(method, Stepper) for method in config.methods):
        return Sizes(at_once, at_once, lanes)
    room = _MOST_BYTES // (at_once * sum(prod(spec.shape) for spec in plan.specs))
    rounds = min(_MOST_CLIPS_A_LANE, max(room, 1), ceil(len(plan.videos) / at_once))
    return Sizes(at_once, rounds * at_once, lanes)


def _fitting(model: Classifier, most: int, chunk_size: int | None) -> int:
    assert model.spec is not None
    clips = jax.ShapeDtypeStruct((most, *model.spec.shape), np.uint8)
    held = partial(AS_WRITTEN.gradient_bytes, model, clips)
    return choose_chunks(clips.shape, chunk_size, held).clips
