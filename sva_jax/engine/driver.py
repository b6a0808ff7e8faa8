"""The stages, each written for one clip, and the jitted loop that runs them over a batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sva_jax.core.goal import Goal
from sva_jax.core.losses import Loss
from sva_jax.core.pixels import LEVELS, to_unit_range, whole_levels
from sva_jax.core.problem import Problem, SharedPass, differentiate
from sva_jax.core.result import Result, Selection
from sva_jax.core.shapes import Pixels
from sva_jax.engine.case import Case
from sva_jax.engine.checks import Batch, is_valid
from sva_jax.engine.chunks import choose_chunks, map_in_chunks
from sva_jax.engine.classifier import Classifier
from sva_jax.engine.families import choose_for_all
from sva_jax.engine.sharding import Spread, on_each_device
from sva_jax.methods.attacks import Attack
from sva_jax.methods.method import Method, Strategy, attack_key, search_key
from sva_jax.methods.scores import Score
from sva_jax.methods.searches import Choice


def score(case: Case, parts: tuple[Score, Attack], count: int) -> Array:
    scores, _ = parts[0].run(case.problem, parts[1], search_key(case.key))
    return jnp.where(case.is_valid, scores, 0)


def search(case: Case, method: Strategy, count: int) -> Selection:
    return case.selection(method.choose(case.problem, count, case.key) if count else _no_frames())


def attack(case: Case, attack: Attack, count: int) -> Result:
    assert case.inputs.masks is not None
    (frames,) = jnp.nonzero(case.inputs.masks, size=case.problem.length, fill_value=-1)
    pixels, usage = attack.run(case.problem.region(frames), attack_key(case.key))
    return case.result(Choice(frames, usage=usage), pixels)


def search_and_attack(case: Case, method: Strategy, count: int) -> Result:
    if count == 0:
        return case.result(_no_frames(), case.problem.clip[:0])
    return case.result(*method(case.problem, count, case.key))


def sweep(case: Case, settings: tuple[tuple[Method, int], ...], count: int) -> Result:
    choices = choose_for_all(case.problem, settings, case.key)
    region_of = case.problem.regions(choices.frames.shape[1])

    def attack_one(choice: Choice) -> tuple[Choice, Pixels]:
        pixels, usage = settings[0][0].attack.run(region_of(choice.frames), attack_key(case.key))
        return choice._replace(usage=choice.usage + usage), pixels

    attacked = lax.map(attack_one, choices)
    result = case.results()
    return lax.map(lambda answer: result(*answer), attacked)


def _no_frames() -> Choice:
    return Choice(jnp.zeros(0, int))


@partial(jax.jit, static_argnames=["stage", "part", "count", "loss", "chunk_size", "spread"])
def run(
    stage: Callable[[Case, Any, int], Any],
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
    """`stage(case, part, count)` for each clip, in chunks, on the device that holds it."""

    def on_one_device(shared: tuple[Classifier, Array], batch: Batch) -> Any:
        model, eps = shared
        chunks = choose_chunks(batch.clips.shape, chunk_size)
        is_8_bit = batch.clips.dtype == np.uint8
        like = to_unit_range(batch.clips[0])
        radius = (whole_levels(eps) / LEVELS if is_8_bit else eps).astype(like.dtype)
        forward = model.prepare(like)
        sizes = part.region_sizes(count) if isinstance(part, Strategy) else {1, count}
        editors = {size: model.prepare_edits(like, size) for size in sizes if count}

        map_trials = partial(map_in_chunks, chunk_size=chunks.trials)

        def one_clip(inputs: Batch) -> Any:
            key, clean_key, verdict_key = jax.random.split(inputs.keys, 3)
            clip, goal = to_unit_range(inputs.clips), Goal(inputs.labels, inputs.targets, loss)
            # Often this is the only pass, which would not repay the preparation.
            clean = SharedPass(differentiate(lambda x: model.forward(x, clean_key), goal, clip))
            problem = Problem(
                clip, goal, radius, is_8_bit, model.random, map_trials, forward, editors, clean
            )
            valid = is_valid(inputs, eps, classes=len(clean.value.logits))
            return stage(Case(model, inputs, problem, valid, key, verdict_key), part, count)

        return map_in_chunks(one_clip, batch, chunks.clips)

    return on_each_device(on_one_device, spread, (model, eps), batch)
