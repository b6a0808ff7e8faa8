"""From one clip's chosen frames and pixels to its result. The invariants are upheld here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from sva_jax.core.pixels import from_unit_range, with_frames
from sva_jax.core.problem import Problem, Region, differentiate
from sva_jax.core.result import Result, Selection, Status
from sva_jax.core.shapes import Pixels
from sva_jax.core.usage import Usage
from sva_jax.core.verdict import decide
from sva_jax.engine.checks import Batch, are_probabilities
from sva_jax.engine.classifier import Classifier
from sva_jax.methods.searches import Choice, frame_mask


@dataclass(frozen=True)
class Case:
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
        return self.results()(choice, pixels)

    def results(self) -> Callable[[Choice, Pixels], Result]:
        """Judges the clean clip once, for any number of results. Call it after the attacks."""
        clean_logits = self._clean_logits()
        case = replace(self, is_valid=self.is_valid & ~are_probabilities(clean_logits))
        return partial(case._result, clean_logits)

    def _result(self, clean_logits: Array, choice: Choice, pixels: Pixels) -> Result:
        original, selection = self.inputs.clips, self.selection(choice)
        # Unchosen frames never pass through arithmetic, so they keep their bits.
        changed = jnp.where(self.problem.eps > 0, selection.frames, -1)
        pixels = Region(self.problem, choice.frames, None).finish(pixels)
        adversarial = with_frames(original, changed, from_unit_range(pixels, original.dtype))
        goal, logits = self.problem.goal, self._judge(adversarial)
        verdict = decide(clean_logits, logits, goal.label, goal.target, selection.status)
        return Result(**vars(selection) | verdict._asdict(), adversarial=adversarial)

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
