"""The jitted loop that runs a stage over a batch: in chunks, on the devices that hold it."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax import Array

from sva_jax.core.goal import Goal
from sva_jax.core.losses import Loss
from sva_jax.core.pixels import LEVELS, to_unit_range, whole_levels
from sva_jax.core.problem import Problem
from sva_jax.engine import stepping
from sva_jax.engine.binding import Bound, bind, unread_pass
from sva_jax.engine.case import Case
from sva_jax.engine.checks import Batch, is_valid
from sva_jax.engine.chunks import choose_chunks, map_in_chunks, trials_at_once
from sva_jax.engine.classifier import Classifier
from sva_jax.engine.sharding import Spread, on_each_device


@partial(jax.jit, static_argnames=["stage", "part", "count", "loss", "chunk_size", "spread"])
def run(
    stage: Callable[[Case, Problem, Any, int], Any],
    part: Any,
    model: Classifier,
    batch: Batch,
    eps: Array,
    *,
    count: int,
    loss: Loss,
    chunk_size: int | None,
    spread: Spread | None,
) -> Any:
    """`stage(case, problem, part, count)` for each clip."""

    def on_one_device(shared: tuple[Classifier, Array], batch: Batch) -> Any:
        model, eps = shared
        chunks = choose_chunks(batch.clips.shape, chunk_size)
        is_8_bit = batch.clips.dtype == np.uint8
        radius = whole_levels(eps) / LEVELS if is_8_bit else eps

        def one_clip(bound: Bound, inputs: Batch, trials: int) -> Any:
            valid = is_valid(inputs, eps, classes=len(bound.logits_like))
            case = Case(bound, inputs, valid, *jax.random.split(inputs.keys, 3))
            clip = to_unit_range(inputs.clips)
            problem = Problem(
                clip,
                Goal(inputs.labels, inputs.targets, loss),
                radius.astype(clip.dtype),
                is_8_bit,
                model.random,
                bound.climbed,
                shared=unread_pass(clip, bound.logits_like),
                map_trials=partial(map_in_chunks, chunk_size=trials),
                run_steps=partial(stepping.run_as_part, case),
            )
            return stage(case, problem, part, count)

        first = jax.tree.map(itemgetter(0), batch)
        # With all trials at once, because a rehearsal cannot tell what a loop over chunks ignores.
        rehearsed = partial(one_clip, inputs=first, trials=len(first.clips))
        bound = bind(model, first.clips, first.keys, rehearsed)
        share = getattr(bound.climbed.editor(1), "share", 1)
        trials = chunks.trials if chunk_size else trials_at_once(chunks, share)
        return map_in_chunks(partial(one_clip, bound, trials=trials), batch, chunks.clips)

    return on_each_device(on_one_device, spread, (model, eps), batch)
