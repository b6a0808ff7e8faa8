"""Runs one clip's mathematics over a batch, and upholds the invariants around it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sva_jax.core.attacks import Attack
from sva_jax.core.checks import Batch, are_probabilities, is_valid
from sva_jax.core.chunks import choose_chunks, map_in_chunks
from sva_jax.core.classifier import Classifier
from sva_jax.core.goal import Goal
from sva_jax.core.losses import Loss
from sva_jax.core.method import Strategy, attack_key, search_key
from sva_jax.core.pixels import LEVELS, from_unit_range, to_unit_range, whole_levels
from sva_jax.core.problem import Pixels, Problem, SharedPass, differentiate
from sva_jax.core.result import Result, Selection, Status
from sva_jax.core.scores import Score
from sva_jax.core.searches import Choice, frame_mask
from sva_jax.core.usage import Usage

_jit = partial(jax.jit, static_argnames=["part", "count", "loss", "chunk_size"])


@_jit
def score(
    model: Classifier, batch: Batch, eps: Array, part: tuple[Score, Attack], **options: Any
) -> Array:
    def solve(job: _Job) -> Array:
        scores, _ = part[0].run(job.problem, part[1], search_key(job.key))
        return jnp.where(job.is_valid, scores, 0)

    return _for_each_clip(solve, model, batch, eps, **options)


@_jit
def search(
    model: Classifier, batch: Batch, eps: Array, part: Strategy, **options: Any
) -> Selection:
    count = options["count"]

    def solve(job: _Job) -> Selection:
        return job.selection(part.choose(job.problem, count, job.key) if count else _no_frames())

    return _for_each_clip(solve, model, batch, eps, **options)


@_jit
def attack(model: Classifier, batch: Batch, eps: Array, part: Attack, **options: Any) -> Result:
    def solve(job: _Job) -> Result:
        (frames,) = jnp.nonzero(job.inputs.masks, size=job.problem.length, fill_value=-1)  # type: ignore[arg-type]
        pixels, usage = part.run(job.problem.region(frames), attack_key(job.key))
        return job.result(Choice(frames, usage=usage), pixels)

    return _for_each_clip(solve, model, batch, eps, **options)


@_jit
def search_and_attack(
    model: Classifier, batch: Batch, eps: Array, part: Strategy, **options: Any
) -> Result:
    def solve(job: _Job) -> Result:
        if options["count"] == 0:
            return job.result(_no_frames(), job.problem.clip[:0])
        return job.result(*part(job.problem, options["count"], job.key))

    return _for_each_clip(solve, model, batch, eps, **options)


def _no_frames() -> Choice:
    return Choice(jnp.zeros(0, int))


def _for_each_clip(
    solve: Callable[["_Job"], Any],
    model: Classifier,
    batch: Batch,
    eps: Array,
    *,
    count: int,
    loss: Loss,
    chunk_size: int | None,
) -> Any:
    chunks = choose_chunks(batch.clips.shape, chunk_size)
    is_8_bit = batch.clips.dtype == np.uint8
    like = to_unit_range(batch.clips[0])
    forward = model.prepare(like)
    editors = {size: model.prepare_edits(like, size) for size in {1, count} if 0 < size <= count}
    radius = (whole_levels(eps) / LEVELS if is_8_bit else eps).astype(like.dtype)

    def one_clip(inputs: Batch) -> Any:
        key, clean_key, verdict_key = jax.random.split(inputs.keys, 3)
        clip, goal = to_unit_range(inputs.clips), Goal(inputs.labels, inputs.targets, loss)
        shared = SharedPass(differentiate(lambda x: forward(x, clean_key), goal, clip))
        problem = Problem(clip, goal, radius, is_8_bit, chunks.trials, forward, editors, shared)
        valid = is_valid(inputs, eps, classes=len(shared.value.logits))
        return solve(_Job(model, inputs, problem, valid, key, verdict_key))

    return map_in_chunks(one_clip, batch, chunks.clips)


@dataclass
class _Job:
    """One clip's inputs and problem, and how an answer to it becomes a result."""

    model: Classifier
    inputs: Batch
    problem: Problem
    is_valid: Array
    key: Array
    verdict_key: Array

    def selection(self, choice: Choice) -> Selection:
        usage = (choice.usage + self.problem.shared.usage).total()
        status = jnp.select(
            [~self.is_valid, usage.non_finite > 0, self._is_blind(choice, usage)],
            [Status.INVALID_INPUT, Status.NON_FINITE, Status.ZERO_GRADIENT],
            Status.OK,
        )
        frames = jnp.where(self.is_valid, choice.frames, -1).astype(jnp.int32)
        scores = jnp.zeros(self.problem.length) if choice.scores is None else choice.scores
        return Selection(
            frames=frames,
            mask=frame_mask(frames, self.problem.length),
            scores=jnp.where(self.is_valid, scores, 0).astype(self.problem.clip.dtype),
            status=status.astype(jnp.int32),
            forward_passes=usage.forward,
            gradient_passes=usage.gradient,
        )

    def result(self, choice: Choice, pixels: Pixels) -> Result:
        original = self.inputs.clips
        clean_logits = self._clean_logits()
        self.is_valid &= ~are_probabilities(clean_logits)
        selection = self.selection(choice)
        # Unchosen frames never pass through arithmetic, so they keep their bits.
        changed = jnp.where(self.problem.eps > 0, selection.frames, -1)
        pixels = from_unit_range(pixels, original.dtype)
        adversarial = original.at[changed].set(pixels, mode="drop", wrap_negative_indices=False)
        logits = self._judge(adversarial)
        is_broken = (selection.status == Status.OK) & jnp.isnan(logits).any()
        status = jnp.where(is_broken, Status.NON_FINITE, selection.status).astype(jnp.int32)
        return Result(
            **{**vars(selection), "status": status},
            adversarial=adversarial,
            clean_logits=clean_logits,
            logits=logits,
            success=self.is_valid & self.problem.goal.is_met(logits),
        )

    def _judge(self, clip: Array) -> Array:
        return self.model(clip[None], self.verdict_key)[0]

    def _clean_logits(self) -> Array:
        model, shared = self.model, self.problem.shared
        judge = partial(self._judge, self.inputs.clips)
        if model.random or model.exact_apply_fn != model.apply_fn or not shared.is_used:
            return judge()
        # A CPU has no reduced precision, so the shared pass has given the verdict already.
        return lax.platform_dependent(cpu=lambda: shared.value.logits, default=judge)

    def _is_blind(self, choice: Choice, usage: Usage) -> Array:
        """Whether the whole clip has no gradient. A few frames without one are normal."""
        problem = self.problem
        saw_nothing = (usage.gradient > 0) & (usage.responsive == 0)
        saw_few_frames = problem.editors.get(len(choice.frames)) and not problem.shared.is_used
        if choice.scores is not None or not saw_few_frames:
            return saw_nothing

        def look_at_all_frames(state: tuple[Array, Array]) -> tuple[Array, Array]:
            whole = differentiate(
                lambda x: problem.forward(x, self.key), problem.goal, problem.clip
            )
            return jnp.array(False), whole.usage.responsive == 0

        # A loop of at most one round, because under vmap a cond would always run both branches.
        return lax.while_loop(lambda state: state[0], look_at_all_frames, (saw_nothing,) * 2)[1]
