"""One clip before the judge: from a method's answer to the result. The guarantees hold here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sva_jax.core.pixels import from_unit_range, with_frames
from sva_jax.core.problem import Pass, Problem, Region
from sva_jax.core.result import Result, Route, Selection, Status
from sva_jax.core.shapes import Frames, Logits, Pixels
from sva_jax.core.usage import Usage
from sva_jax.core.verdict import Verdict, decide
from sva_jax.engine.audit import Doubt
from sva_jax.engine.binding import Bound
from sva_jax.engine.checks import Batch
from sva_jax.engine.draws import Ruling
from sva_jax.methods.searches import Choice, frame_mask


class Judged(NamedTuple):
    """An answer, with its verdict."""

    choice: Choice
    pixels: Array  # as they are returned: within eps, and in the input's dtype
    verdict: Verdict


@dataclass(frozen=True)
class Case:
    """What a method never sees of its clip: the input as it came, and the judge."""

    model: Bound
    inputs: Batch
    is_valid: Array
    route: Route
    doubt: Doubt | None  # None if the model's gradient goes unchecked
    key: Array  # the method's
    clean_key: Array
    verdict_key: Array

    def with_clean_pass(self, problem: Problem) -> Problem:
        def forward(clip: Array) -> Logits:
            return problem.model.forward(clip, self.clean_key)

        shared = self.model.take_clean_pass(forward, problem.goal, problem.clip)
        return replace(problem, shared=shared)

    def clean_logits(self, problem: Problem) -> Callable[[Pass], Logits]:
        """The judge's logits of the input, given the clean pass. Call it outside loops."""
        model = self.model

        def judge() -> Logits:
            return model.judge(self.inputs.clips, problem.goal, self.verdict_key).logits

        if not model.clean_pass_can_judge:
            logits = judge()
            return lambda shared: logits
        logits = lax.platform_dependent(
            cpu=lambda: jnp.zeros_like(model.logits_like), default=judge
        )
        return lambda shared: lax.platform_dependent(
            cpu=lambda: shared.logits, default=lambda: logits
        )

    def as_returned(self, problem: Problem, frames: Frames, pixels: Pixels) -> tuple[Array, Array]:
        """The pixels within their bounds and in the input's dtype, and the clip that has them."""
        pixels = from_unit_range(Region(problem, frames).finish(pixels), self.inputs.clips.dtype)
        return pixels, self._edited(problem, jnp.where(self.is_valid, frames, -1), pixels)

    def judge(
        self,
        problem: Problem,
        clean_logits: Logits,
        choice: Choice,
        pixels: Pixels,
        known: Logits | None = None,
    ) -> Judged:
        """Shows the answer to the judge as it will be returned, unless its logits are `known`."""
        goal, (pixels, clip) = problem.goal, self.as_returned(problem, choice.frames, pixels)
        logits, is_sure = (
            self.model.judge(clip, goal, self.verdict_key) if known is None else Ruling(known)
        )
        if problem.is_random:  # its label may come from one draw, and that is no attack's doing
            is_sure &= (clip != self.inputs.clips).any() | (goal.margin(logits) < 0)
        status = jnp.where(is_sure, Status.OK, Status.UNDECIDED)
        status = jnp.where(self.is_valid, status, Status.INVALID_INPUT)
        verdict = decide(clean_logits, logits, goal.label, goal.target, status, goal.top_k)
        return Judged(choice, pixels, verdict)

    def result(self, problem: Problem, judged: Judged) -> Result:
        choice, pixels, verdict = judged
        selection = self.selection(problem, choice, verdict.status)
        adversarial = self._edited(problem, selection.frames, pixels)
        result = Result(**verdict._asdict() | vars(selection), adversarial=adversarial)
        if self.doubt is None:
            return result
        return self.doubt.cast_on(result, problem, (choice.usage + problem.shared.usage).total())

    def selection(
        self, problem: Problem, choice: Choice, status: Array | int = Status.OK
    ) -> Selection:
        """The choice and its cost. `status` is what the judge found, if it was asked."""
        usage = (choice.usage + problem.shared.usage).total()
        is_valid, is_broken = self.is_valid, (usage.non_finite > 0) | (status == Status.NON_FINITE)
        status = jnp.select(
            [~is_valid, is_broken, self._is_blind(problem, choice, usage)],
            [Status.INVALID_INPUT, Status.NON_FINITE, Status.ZERO_GRADIENT],
            status,
        ).astype(jnp.int32)
        frames = jnp.where(is_valid, choice.frames, -1).astype(jnp.int32)
        scores = jnp.zeros(problem.length) if choice.scores is None else choice.scores
        return Selection(
            frames=frames,
            mask=frame_mask(frames, problem.length),
            scores=jnp.where(is_valid, scores, 0).astype(problem.clip.dtype),
            status=status,
            route=jnp.int32(self.route),
            forward_passes=usage.forward,
            gradient_passes=usage.gradient,
            queries=usage.queries,
        )

    def _edited(self, problem: Problem, frames: Frames, pixels: Array) -> Array:
        # Unchosen frames never pass through arithmetic, so they keep their bits.
        return with_frames(self.inputs.clips, jnp.where(problem.eps > 0, frames, -1), pixels)

    def _is_blind(self, problem: Problem, choice: Choice, usage: Usage) -> Array:
        """Whether the whole clip has no gradient. A few frames without one are normal."""
        saw_nothing = (usage.gradient + usage.queries > 0) & (usage.responsive == 0)
        needs = self.model.needs
        if needs is None or needs.clean.gradient or not needs.gradient or choice.scores is not None:
            return saw_nothing
        if problem.model.editor(len(choice.frames)) is None:  # so its passes saw every frame
            return saw_nothing

        def look_at_all_frames(state: tuple[Array, Array]) -> tuple[Array, Array]:
            region = Region(problem, choice.frames)
            return jnp.array(False), region.whole_pass(region.clean, self.key).usage.responsive == 0

        # A loop of at most one round, because under vmap a cond would always run both branches.
        return lax.while_loop(lambda state: state[0], look_at_all_frames, (saw_nothing,) * 2)[1]
