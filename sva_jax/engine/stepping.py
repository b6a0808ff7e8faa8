"""The loop that runs a `Stepper`. It takes the passes, and lets only the judge end a search."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PRNGKeyArray
from optax.tree_utils import tree_where

from sva_jax.core.goal import NO_RIVAL
from sva_jax.core.pixels import to_unit_range
from sva_jax.core.problem import Pass, Problem, Region
from sva_jax.core.shapes import Logits, Pixels
from sva_jax.core.usage import Usage
from sva_jax.engine.case import Case, Judged
from sva_jax.engine.machine import Machine
from sva_jax.methods.searches import Choice
from sva_jax.methods.stepper import Query, Stepper


class _Seen(NamedTuple):
    """The logits of the latest pass."""

    logits: Logits
    is_of_answer: Array


class _Lane(NamedTuple):
    """All that changes while one clip is searched."""

    state: Any  # the method's
    usage: Usage
    has_begun: Array  # until then, its next pass is the clean one
    shared: Pass | None  # the clean pass, unless the problem came with it
    seen: _Seen | None = None  # in a `_LeanLoop`


class _Progress(NamedTuple):
    lane: _Lane
    kept: Judged  # the last answer that fooled the judge or, failing that, the last
    goes_on: Array
    narrow: _Lane | None  # stands for `lane` until the first verdict, if the method widens
    is_judged: Array


_Step = Callable[[_Lane], _Lane]


def machine(case: Case, problem: Problem, method: Stepper, count: int) -> Machine:
    """For a problem whose clean pass has yet to be taken. It ends with that, and a `Judged`."""
    kind = _LeanLoop if case.model.steps_judge and method.needs_gradient else _Loop
    loop, needs = kind(case, problem, method, count, case.key), case.model.needs
    if method.needs_gradient and needs is not None and needs.clean.gradient:
        unbegun = _zeros(loop.begin, problem.shared)
        if problem.model.editor(loop.width(unbegun)) is None:
            # The clean pass is then like any other, and needs no network of its own in the program.
            return loop.judged(unbegun, loop.whole_step)
    return replace(loop, problem=case.with_clean_pass(problem)).machine()


def run_as_part(
    case: Case, problem: Problem, method: Stepper, count: int, key: PRNGKeyArray
) -> tuple[Choice, Pixels]:
    """For another method that calls this one."""
    _, judged = _Loop(case, problem, method, count, key).machine().run()
    return judged.choice, to_unit_range(judged.pixels)


@dataclass(frozen=True)
class _Loop:
    case: Case
    problem: Problem
    method: Stepper
    count: int
    key: PRNGKeyArray

    def machine(self) -> Machine:
        lane = self.begin(None)
        return self.judged(lane, self._step_for(lane))

    def judged(self, lane: _Lane, step: _Step) -> Machine:
        """Steps and judges in turn, for as long as the method goes on after a verdict."""
        method, clean_logits = self.method, self.case.clean_logits(self.problem)
        narrow, narrow_step = None, step
        if (wide := _zeros(self._widened, lane)).state is not None:
            narrow, lane, step = lane, wide, self._step_for(wide)

        def judge(lane: _Lane) -> Judged:
            problem = self._problem(lane.shared)
            answer = method.finish(problem, lane.state)
            known = None if lane.seen is None else lane.seen.logits
            return self.case.judge(problem, clean_logits(problem.shared), *answer, known)

        def take_narrow_step(so_far: _Progress) -> _Progress:
            return so_far._replace(narrow=so_far.narrow and narrow_step(so_far.narrow))

        def take_step(so_far: _Progress) -> _Progress:
            return so_far._replace(lane=step(so_far.lane))

        def take_verdict(so_far: _Progress) -> _Progress:
            lane, kept = so_far.lane, so_far.kept
            if so_far.narrow:
                lane = tree_where(so_far.is_judged, lane, self._widened(so_far.narrow))
            new = judge(lane)
            kept = tree_where(kept.verdict.success & ~new.verdict.success, kept, new)
            state, goes_on = method.resume(self._problem(lane.shared), lane.state, new.verdict)
            lane = lane._replace(state=state)
            return _Progress(lane, kept, jnp.asarray(goes_on), so_far.narrow, jnp.array(True))

        turns = [take_narrow_step] * bool(narrow) + [take_step, take_verdict]

        def turn_of(so_far: _Progress) -> Array:
            verdict = len(turns) - 1
            turn = jnp.where(self._is_busy(so_far.lane), verdict - 1, verdict)
            if so_far.narrow:
                first = jnp.where(self._is_busy(so_far.narrow), 0, verdict)
                turn = jnp.where(so_far.is_judged, turn, first)
            return jnp.where(so_far.goes_on, turn, len(turns)).astype(jnp.int32)

        def finish(end: _Progress) -> tuple[Problem, Judged]:
            choice = end.kept.choice._replace(usage=end.kept.choice.usage + end.lane.usage)
            problem = replace(self.problem, shared=end.lane.shared or self.problem.shared)
            return problem, end.kept._replace(choice=choice)

        start = _Progress(lane, _zeros(judge, lane), jnp.array(True), narrow, jnp.array(False))
        return Machine(start, turn_of, turns, finish)

    def begin(self, shared: Pass | None) -> _Lane:
        problem, key = self._problem(shared), jax.random.fold_in(self.key, 0)
        if (count := self.case.inputs.counts) is None:
            state = self.method.init(problem, self.count, key)
        else:
            state = self.method.start(problem, count, self.count, key)  # type: ignore[attr-defined]
        return _Lane(state, Usage().total(), jnp.array(True), shared)

    def width(self, lane: _Lane) -> int:
        return len(jax.eval_shape(self._ask, lane).frames)

    def whole_step(self, lane: _Lane) -> _Lane:
        """One step through the whole model or, in a lane that has not begun, the clean pass."""
        frames, pixels, rival = self._ask(lane)
        region = Region(self.problem, jnp.where(lane.has_begun, frames, -1))
        region = region.against(jnp.where(lane.has_begun, rival, NO_RIVAL))
        key = tree_where(lane.has_begun, self._pass_key(lane), self.case.clean_key)
        whole = region.whole_pass(pixels, key)
        return lax.cond(
            lane.has_begun,
            lambda: self._stepped(lane, region.restrict(whole)),
            lambda: self.begin(whole),
        )

    def _step_for(self, lane: _Lane) -> _Step:
        """One step of lanes like this one, by any shortcut. Call it outside loops."""
        region_of = self.problem.regions(self.width(lane))

        def step(lane: _Lane) -> _Lane:
            frames, pixels, rival = self._ask(lane)
            region = region_of(frames).against(rival)
            if self.method.needs_gradient:
                return self._stepped(lane, region.differentiate(pixels, self._pass_key(lane)))
            # Queries compare losses, so a random model gives them all the same draws.
            logits, usage = region.logits(pixels, self.case.clean_key)
            has_moved = (logits != self.problem.shared.logits).any()
            usage = (usage + Usage(queries=1, responsive=jnp.int32(has_moved))).total()
            return self._stepped(lane, Pass(None, region.problem.goal.loss(logits), logits, usage))  # type: ignore[arg-type]

        return step

    def _is_busy(self, lane: _Lane) -> Array:
        return ~(lane.has_begun & self.method.done(self._problem(lane.shared), lane.state))

    def _ask(self, lane: _Lane) -> Query:
        return self.method.ask(self._problem(lane.shared), lane.state)

    def _stepped(self, lane: _Lane, here: Pass) -> _Lane:
        state = self.method.step(self._problem(lane.shared), lane.state, here)
        return lane._replace(state=state, usage=lane.usage + here.usage)

    def _widened(self, lane: _Lane) -> _Lane:
        state = self.method.widen(self._problem(lane.shared), self.count, lane.state)
        return lane._replace(state=state)

    def _pass_key(self, lane: _Lane) -> PRNGKeyArray:
        return jax.random.fold_in(self.key, 1 + lane.usage.forward + lane.usage.gradient)

    def _problem(self, shared: Pass | None) -> Problem:
        """As the method sees it. It takes no passes itself, so its regions need no shortcut."""
        model = self.problem.model._replace(editor=lambda count: None)
        return replace(self.problem, model=model, shared=shared or self.problem.shared)


class _LeanLoop(_Loop):
    """Has the network only once, so there is less to compile.

    The verdict is read from a pass on the answer. That is the method's last pass or, failing that,
    one more, which is the judge's and so is not counted.
    """

    def begin(self, shared: Pass | None) -> _Lane:
        lane = super().begin(shared)
        return self._noting(lane, self.case.inputs.clips, self._problem(shared).shared.logits)

    def _is_busy(self, lane: _Lane) -> Array:
        assert lane.seen is not None
        return super()._is_busy(lane) | ~lane.seen.is_of_answer

    def _ask(self, lane: _Lane) -> Query:
        return tree_where(super()._is_busy(lane), super()._ask(lane), self._answer(lane))

    def _stepped(self, lane: _Lane, here: Pass) -> _Lane:
        is_searching, clip = super()._is_busy(lane), self._clip(self._ask(lane))
        lane = tree_where(is_searching, super()._stepped(lane, here), lane)
        return self._noting(lane, clip, here.logits, is_of_answer=~is_searching)

    def _noting(
        self, lane: _Lane, clip: Array, logits: Logits, is_of_answer: Array | bool = False
    ) -> _Lane:
        is_of_answer |= jnp.array_equal(clip, self._clip(self._answer(lane)))
        return lane._replace(seen=_Seen(logits, jnp.asarray(is_of_answer)))

    def _answer(self, lane: _Lane) -> Query:
        choice, pixels = self.method.finish(self._problem(lane.shared), lane.state)
        return Query(choice.frames, Region(self.problem, choice.frames).finish(pixels))

    def _clip(self, query: Query) -> Array:
        return self.case.as_returned(self.problem, query.frames, query.pixels)[1]


def _zeros(function: Callable[[Any], Any], argument: Any) -> Any:
    """Holds the place of `function(argument)`."""
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, argument))
