"""The jitted loop that runs a stage over a batch: in chunks, on the devices that hold it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sva_jax.core.goal import Goal
from sva_jax.core.losses import Loss
from sva_jax.core.pixels import LEVELS, to_unit_range, whole_levels
from sva_jax.core.problem import Problem
from sva_jax.core.result import Route
from sva_jax.engine import stepping
from sva_jax.engine.audit import Doubt
from sva_jax.engine.binding import Bound, Shortcut, bind, unread_pass
from sva_jax.engine.case import Case
from sva_jax.engine.checks import Batch, is_valid
from sva_jax.engine.chunks import Chunks, choose_chunks, map_in_chunks, trials_at_once
from sva_jax.engine.classifier import Classifier, verdict_bytes
from sva_jax.engine.lanes import SEARCHES_A_LANE, run_refilled
from sva_jax.engine.machine import Machine
from sva_jax.engine.memory import search_bytes
from sva_jax.engine.sharding import Spread, on_each_device
from sva_jax.engine.views import AS_WRITTEN, View
from sva_jax.methods.stepper import Stepper


class Job(NamedTuple):
    """All that is static in a call: `stage(case, problem, part, num_frames)` for each clip."""

    stage: Callable[[Case, Problem, Any, int], Any]
    part: Any
    num_frames: int
    loss: Loss
    top_k: int
    chunk_size: int | None
    spread: Spread | None
    view: View = AS_WRITTEN
    doubt: Doubt | None = None
    cone: Shortcut = Shortcut.EXACT
    most_lanes: int | None = None

    @property
    def steps(self) -> bool:
        return isinstance(self.part, Stepper) and self.num_frames > 0

    def goal(self, one_clip: Batch, is_plain: bool = False) -> Goal:
        is_unread = is_plain or self.view != AS_WRITTEN  # otherwise, a softmax would have shown
        return Goal(one_clip.labels, one_clip.targets, self.loss, None, self.top_k, is_unread)


def run(job: Job, model: Classifier, batch: Batch, wanted: Array | None = None) -> Any:
    """With `wanted`, only those clips' answers mean anything, and most others are skipped."""
    return model.traits.run(partial(_on_all_devices, job, model, batch, wanted))


@partial(jax.jit, static_argnames="job")
def _on_all_devices(job: Job, model: Classifier, batch: Batch, wanted: Array | None) -> Any:
    return on_each_device(partial(_on_one_device, job), job.spread, model, (batch, wanted))


def _on_one_device(job: Job, model: Classifier, inputs: tuple[Batch, Array | None]) -> Any:
    batch, wanted = inputs
    is_8_bit = batch.clips.dtype == np.uint8
    route = Route.TWIN if job.view == AS_WRITTEN and model.traits.is_bridged else job.view.route

    def one_clip(bound: Bound, inputs: Batch, trials: int) -> Any:
        valid = is_valid(inputs, classes=len(bound.logits_like))
        case = Case(bound, inputs, valid, route, job.doubt, *jax.random.split(inputs.keys, 3))
        clip = to_unit_range(inputs.clips)
        radius = whole_levels(inputs.eps) / LEVELS if is_8_bit else inputs.eps
        problem = Problem(
            clip,
            job.goal(inputs, model.traits.plain),
            radius.astype(clip.dtype),
            inputs.pixel_masks,
            is_8_bit,
            model.random,
            bound.climbed,
            shared=unread_pass(clip, bound.logits_like),
            map_trials=partial(map_in_chunks, chunk_size=trials),
            run_steps=partial(stepping.run_as_part, case),
        )
        return job.stage(case, problem, job.part, job.num_frames)

    def to_the_end(bound: Bound, inputs: Batch, trials: int) -> Any:
        answer = one_clip(bound, inputs, trials)
        return answer.run() if isinstance(answer, Machine) else answer

    def on_clips(batch: Batch, count: Array | None = None) -> Any:
        if job.steps and 1 < chunks.clips < len(batch.clips):
            with suppress(NotImplementedError):  # from what vmap refuses
                start = partial(one_clip, bound, trials=chunks.trials)
                return run_refilled(start, batch, chunks.clips, count)
        on_clip = partial(to_the_end, bound, trials=chunks.trials)
        return map_in_chunks(on_clip, batch, chunks.clips, count)

    first = jax.tree.map(itemgetter(0), batch)
    # With all trials at once, because a rehearsal cannot tell what a loop over chunks ignores.
    rehearsed = partial(to_the_end, inputs=first, trials=len(first.clips))
    bound = bind(model, job.view, first.clips, first.keys, rehearsed, job.cone)
    chunks = _chunks(job, model, bound, batch.clips)
    if wanted is None:
        return on_clips(batch)

    # A clip that shares a chunk with wanted ones has no room to move, so it holds up none of them.
    batch, wanted_first = batch._replace(eps=jnp.where(wanted, batch.eps, 0)), jnp.argsort(~wanted)
    answers = on_clips(jax.tree.map(itemgetter(wanted_first), batch), wanted.sum())
    return jax.tree.map(itemgetter(jnp.argsort(wanted_first)), answers)


def _chunks(job: Job, model: Classifier, bound: Bound, clips: Array) -> Chunks:
    cones = [bound.climbed.editor(count) for count in range(1, clips.shape[1] + 1)]

    def bytes_a_pass() -> int:
        between_passes = search_bytes(to_unit_range(clips[0]), job.num_frames)
        between_passes += sum(getattr(cone, "kept_bytes", 0) for cone in cones)
        searches = SEARCHES_A_LANE if job.steps else 1
        # XLA may run the clean clip's verdict beside its gradient.
        verdict = verdict_bytes(model, clips, jax.random.key(0)) if job.num_frames else 0
        return job.view.gradient_bytes(model, clips) + verdict + searches * between_passes

    chunks = choose_chunks(clips.shape, job.chunk_size, bytes_a_pass)
    share = getattr(cones[0], "share", 1)
    trials = chunks.trials if job.chunk_size else trials_at_once(chunks, share)
    return Chunks(min(chunks.clips, job.most_lanes or chunks.clips), trials)
