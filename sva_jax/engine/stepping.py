"""The loop that runs a `Stepper`. It takes the passes, and lets only the judge end a search."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import PRNGKeyArray
from optax.tree_utils import tree_where

from sva_jax.core.goal import NO_RIVAL
from sva_jax.core.pixels import to_unit_range
from sva_jax.core.problem import Pass, Problem, Region
from sva_jax.core.shapes import Pixels
from sva_jax.core.usage import Usage
from sva_jax.engine.case import Case, Judged
from sva_jax.methods.searches import Choice
from sva_jax.methods.stepper import Query, Stepper


class _Lane(NamedTuple):
    """All that changes while one clip is searched."""

    state: Any  # the method's
    usage: Usage
    has_begun: Array  # until then, its next pass is the clean one
    shared: Pass | None  # the clean pass, unless the problem came with it


class _Progress(NamedTuple):
    lane: _Lane
    kept: Judged  # the last answer that fooled the judge or, failing that, the last
    goes_on: Array


_Step = Callable[[_Lane], _Lane]


def run(case: Case, problem: Problem, method: Stepper, count: int) -> tuple[Problem, Judged]:
    """For a problem whose clean pass has yet to be taken. It is returned with that pass."""
    loop, needs = _Loop(case, problem, method, count, case.key), case.model.needs
    if method.needs_gradient and needs is not None and needs.clean.gradient:
        unbegun = _zeros(loop.begin, problem.shared)
        if problem.model.editor(loop.width(unbegun)) is None:
            # The clean pass is then like any other, and needs no network of its own in the program.
            return loop.judged(unbegun, loop.whole_step)
    return replace(loop, problem=case.with_clean_pass(problem)).run()


def run_as_part(
    case: Case, problem: Problem, method: Stepper, count: int, key: PRNGKeyArray
) -> tuple[Choice, Pixels]:
    """For another method that calls this one."""
    _, judged = _Loop(case, problem, method, count, key).run()
    return judged.choice, to_unit_range(judged.pixels)


@dataclass(frozen=True)
class _Loop:
    case: Case
    problem: Problem
    method: Stepper
    count: int
    key: PRNGKeyArray

    def run(self) -> tuple[Problem, Judged]:
        lane = self.begin(None)
        return self.judged(lane, self._step_for(lane))

    def judged(self, lane: _Lane, step: _Step) -> tuple[Problem, Judged]:
        """Steps and judges in turn, for as long as the method goes on after a verdict."""
        method, clean_logits = self.method, self.case.clean_logits(self.problem)
        if jax.eval_shape(self._widened, lane).state is not None:
            lane = self._widened(lax.while_loop(self._is_busy, step, lane))
            step = self._step_for(lane)

        def judge(lane: _Lane) -> Judged:
            problem = self._problem(lane.shared)
            answer = method.finish(problem, lane.state)
            return self.case.judge(problem, clean_logits(problem.shared), *answer)

        def is_busy(so_far: _Progress) -> Array:
            return so_far.goes_on & self._is_busy(so_far.lane)

        def take_step(so_far: _Progress) -> _Progress:
            return so_far._replace(lane=tree_where(is_busy(so_far), step(so_far.lane), so_far.lane))

        def take_verdict(so_far: _Progress) -> _Progress:
            lane, kept, new = so_far.lane, so_far.kept, judge(so_far.lane)
            kept = tree_where(kept.verdict.success & ~new.verdict.success, kept, new)
            state, goes_on = method.resume(self._problem(lane.shared), lane.state, new.verdict)
            after = _Progress(lane._replace(state=state), kept, jnp.asarray(goes_on))
            return tree_where(so_far.goes_on, after, so_far)

        # One loop, because XLA is slow to compile a network within two. Lanes that are done wait
        # for the others, and are then judged together.
        lane, kept, _ = lax.while_loop(
            lambda so_far: _in_any_lane(so_far.goes_on),
            lambda so_far: lax.cond(_in_any_lane(is_busy(so_far)), take_step, take_verdict, so_far),
            _Progress(lane, _zeros(judge, lane), jnp.array(True)),
        )
        choice = kept.choice._replace(usage=kept.choice.usage + lane.usage)
        problem = replace(self.problem, shared=lane.shared or self.problem.shared)
        return problem, kept._replace(choice=choice)

    def begin(self, shared: Pass | None) -> _Lane:
        state = self.method.init(self._problem(shared), self.count, jax.random.fold_in(self.key, 0))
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


@custom_vmap
def _in_any_lane(flag: Array) -> Array:
    """One flag for all the clips under a `vmap`, so that a `cond` on it runs only one branch."""
    return flag


_in_any_lane.def_vmap(lambda size, is_batched, flags: (_in_any_lane(flags.any()), False))


def _zeros(function: Callable[[Any], Any], argument: Any) -> Any:
    """Holds the place of `function(argument)`."""
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(function, argument))
