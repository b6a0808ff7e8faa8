"""The default method: ascend on MoG's frames and, if that fails, try other classes and frames."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PRNGKeyArray
from optax.tree_utils import tree_where

from sva_jax.core.goal import NO_RIVAL
from sva_jax.core.problem import Pass, Problem
from sva_jax.core.shapes import Frames, Pixels
from sva_jax.core.verdict import Verdict
from sva_jax.methods.ascent import Ascent, Iterate, Standing
from sva_jax.methods.scores import gradient_magnitudes
from sva_jax.methods.searches import Choice, best_of_sections, frame_mask
from sva_jax.methods.square import Square
from sva_jax.methods.stepper import Query, Stepper
from sva_jax.methods.turns import DEFAULT_EFFORT, RIVALS, Action, Turns, schedule

_HOPE = 0.25  # of the ground gained in one effort: the most that further passes might add
_TURNS_TO_CLOSE_IN = 5
_SLOW_SHRINKING = 0.7


class _Contender(NamedTuple):
    frames: Frames
    rival: Array
    ascent: Ascent


class _Turn(NamedTuple):
    number: Array  # its row in the schedule
    passes_left: Array
    contender: _Contender
    standing: Standing  # the best within this turn
    to_beat: Array  # the nearest margin when it began


class AutoState(NamedTuple):
    num_frames: Array  # how many may change
    ranked_frames: Frames
    rivals: Array
    rival_margins: Array  # in their trials
    spent: Array
    turn: _Turn
    leader: _Contender  # of the turns that are over
    promise: Array  # the leader's margin at the end of its trial
    best: Iterate
    nearest: Array  # the highest margin of any pass
    bar: Array  # the margin in our passes that the judge would call zero


@dataclass(frozen=True)
class Auto(Stepper[AutoState]):
    """Chooses frames and attacks them, within a budget.

    Attributes:
        effort: The gradient passes that a clip may take. A hopeless one takes fewer.
        margin: Stop once the judge is fooled by this many logits. With None, and on a random
            model, the whole effort is spent.
        overtime: How many more efforts a clip may take while it is a near miss, or still gaining.
        queries: The most that `Square` may spend on a clip whose gradient is missing or hidden.
    """

    effort: int = DEFAULT_EFFORT
    margin: float | None = 0.25
    overtime: float = 3
    queries: int = Square.queries

    accepts_sketch: ClassVar = True

    def __post_init__(self) -> None:
        if not isinstance(self.effort, int) or not 2 <= self.effort < 2**24:
            raise ValueError(f"Auto's effort is a whole number of passes, at least 2: {self}.")
        if not (isinstance(self.overtime, Real) and 0 <= self.overtime <= 50):
            raise ValueError(f"Auto's overtime is a number of efforts, from 0 to 50: {self}.")
        self.by_queries()  # which checks the other fields

    def without_early_stop(self) -> Auto:
        return replace(self, margin=None)

    def by_queries(self) -> Square:
        return Square(self.queries, self.margin)

    def init(self, problem: Problem, count: int, key: PRNGKeyArray) -> AutoState:
        return self.start(problem, count, count, key)

    def start(
        self, problem: Problem, count: Array | int, width: int, key: PRNGKeyArray
    ) -> AutoState:
        """On MoG's best `count` frames, which may be traced, padded to `width`."""
        ranked_frames = jnp.argsort(-gradient_magnitudes(problem)).astype(jnp.int32)
        rivals = problem.goal.rivals(problem.clean_pass().logits)[:RIVALS]
        frames = jnp.where(jnp.arange(width) < count, ranked_frames[:width], -1)
        first, clean = _from_clean(problem, frames), Iterate.clean(problem.region(frames))
        passes, margin = self._turns(problem, rivals).passes[0], clean.standing.margin
        return AutoState(
            jnp.int32(count),
            ranked_frames,
            rivals,
            rival_margins=jnp.full(len(rivals), -jnp.inf, margin.dtype),
            spent=jnp.int32(1),  # the clean pass
            turn=_Turn(jnp.int32(0), passes, first, clean.standing, margin),
            leader=first,
            promise=jnp.full_like(margin, -jnp.inf),
            best=clean,
            nearest=margin,
            bar=jnp.zeros_like(margin),
        )

    def ask(self, problem: Problem, state: AutoState) -> Query:
        frames, rival, ascent = state.turn.contender
        return Query(frames, problem.region(frames).finish(ascent.position), rival)

    def step(self, problem: Problem, state: AutoState, here: Pass) -> AutoState:
        (frames, pixels, _), standing = self.ask(problem, state), Standing.of(problem, here)
        # A random model's best pass is its luckiest, and its last is its strongest.
        is_best = standing.beats(state.best.standing, state.bar) | problem.is_random
        is_best |= self._is_enough(problem, standing.margin - state.bar)
        turn = state.turn
        ascent = turn.contender.ascent.step(problem.region(frames), here)
        turn = turn._replace(
            passes_left=turn.passes_left - 1,
            contender=turn.contender._replace(ascent=ascent),
            standing=tree_where(standing.margin > turn.standing.margin, standing, turn.standing),
        )
        state = state._replace(
            spent=state.spent + 1,
            turn=turn,
            best=tree_where(is_best, Iterate(frames, pixels, standing), state.best),
            nearest=jnp.fmax(state.nearest, standing.margin),
        )
        is_over = turn.passes_left == 0
        return lax.cond(is_over, lambda: self._next_turn(problem, state), lambda: state)

    def done(self, problem: Problem, state: AutoState) -> Array:
        is_stuck = (problem.eps == 0) | (state.num_frames == 0)
        has_spent_effort = state.spent >= self.effort
        if problem.is_random:
            return is_stuck | has_spent_effort

        turns = self._turns(problem, state.rivals)
        has_tried_all = ~(turns.are_trials & _from(turns, state.turn.number - 1)).any()
        has_stalled = has_tried_all & (turns.actions[state.turn.number] != Action.PERSIST)
        gives_up = has_stalled & self._is_far_off(problem, state)
        return (
            is_stuck
            | self._is_enough(problem, state.best.standing.margin - state.bar)
            | (gives_up & (has_spent_effort | (self.margin is not None)))
            | (has_spent_effort & (state.nearest > state.bar))
            | (state.spent >= self._most_passes)
        )

    def finish(self, problem: Problem, state: AutoState) -> tuple[Choice, Pixels]:
        return Choice(state.best.frames, gradient_magnitudes(problem)), state.best.pixels

    def resume(
        self, problem: Problem, state: AutoState, verdict: Verdict
    ) -> tuple[AutoState, Array]:
        """Moves the bar by as much as our passes flattered the answer."""
        state = state._replace(bar=state.best.standing.flattery(problem, verdict))
        return state, ~self.done(problem, state)

    @property
    def _most_passes(self) -> int:
        return int(self.effort * (1 + self.overtime))

    def _is_far_off(self, problem: Problem, state: AutoState) -> Array:
        """Whether other frames or classes are unlikely to close the gap."""
        gained = state.nearest - Standing.of(problem, problem.clean_pass()).margin
        efforts = state.spent.astype(gained.dtype) / self.effort
        return state.bar - state.nearest >= _HOPE * gained / efforts

    def _is_enough(self, problem: Problem, margin: Array) -> Array:
        never_stops = self.margin is None or problem.is_random
        return jnp.array(False) if never_stops else margin >= self.margin  # type: ignore[operator]

    def _turns(self, problem: Problem, rivals: Array) -> Turns:
        return schedule(problem, self.effort, len(rivals))

    def _next_turn(self, problem: Problem, state: AutoState) -> AutoState:
        """Once a pass fools, only the leader goes on."""
        turns, ended = self._turns(problem, state.rivals), state.turn
        state = _after(state, turns)
        actions, count = turns.actions, state.num_frames
        pace, to_go = state.nearest - ended.to_beat, state.bar - state.nearest
        # A transformer's loss can rise slowly and steadily, long after a CNN's would have settled.
        has_persisted = actions[ended.number] == Action.PERSIST
        would_arrive = pace * (self._most_passes - state.spent) > to_go * turns.passes[ended.number]
        persists = would_arrive & (has_persisted | self._is_far_off(problem, state))
        is_skipped = (
            ((actions != Action.CONTINUE) & (to_go < 0))
            | ((actions == Action.PRESS_ON) & (_TURNS_TO_CLOSE_IN * pace < to_go))
            | ((actions == Action.PERSIST) & ~persists)
            | ((actions == Action.TRY_FRAME) & (count + turns.ranks > problem.length))
            | ((actions == Action.TRY_SPREAD) & (count == 1))
            | (
                ((actions == Action.TRY_SPREAD) | (actions == Action.SWAP))
                & (count == problem.length)
            )
        )
        is_ahead = _from(turns, jnp.where(has_persisted, ended.number, ended.number + 1))
        number = jnp.int32(jnp.argmax(~is_skipped & is_ahead))
        contender = _contender(problem, state, actions[number], turns.ranks[number])
        clean = Standing.of(problem, problem.clean_pass())
        return state._replace(
            turn=_Turn(number, turns.passes[number], contender, clean, state.nearest)
        )


def _from(turns: Turns, number: Array) -> Array:
    return jnp.arange(len(turns.actions)) >= number


def _after(state: AutoState, turns: Turns) -> AutoState:
    """A trial leads if it did better than all trials, and overtime if better than all passes."""
    number, _, contender, (_, margin), to_beat = state.turn
    is_trial = turns.are_trials[number]
    to_beat = jnp.where(is_trial, state.promise, to_beat)
    leads = (margin > to_beat) | ~(is_trial | turns.are_overtime[number])
    is_its_rival = (turns.actions[number] == Action.TRY_RIVAL) & (state.rivals == contender.rival)
    return state._replace(
        leader=tree_where(leads, contender, state.leader),
        promise=jnp.where(is_trial & leads, margin, state.promise),
        rival_margins=jnp.where(is_its_rival, margin, state.rival_margins),
    )


def _from_clean(problem: Problem, frames: Frames) -> _Contender:
    region = problem.region(frames)
    ascent = Ascent.start(region.clean).step(region, region.clean_pass())
    return _Contender(frames, jnp.int32(NO_RIVAL), ascent)


def _contender(problem: Problem, state: AutoState, action: Array, rank: Array) -> _Contender:
    leader, best, count = state.leader, state.best, state.num_frames

    def spare_frame(frames: Frames, rank: Array) -> Array:
        is_taken = frame_mask(frames, problem.length)[state.ranked_frames]
        spares = state.ranked_frames[jnp.argsort(is_taken, stable=True)]
        return spares[rank % jnp.maximum(problem.length - count, 1)]

    def try_frame() -> _Contender:
        spare = state.ranked_frames[count - 1 + rank]
        frames = jnp.where(spare == leader.frames, leader.frames[count - 1], leader.frames)
        return _from_clean(problem, frames.at[count - 1].set(spare))

    def try_spread() -> _Contender:
        scores = gradient_magnitudes(problem)
        frames = best_of_sections(scores, count, len(leader.frames)).astype(jnp.int32)
        return _from_clean(problem, frames[jnp.lexsort((-scores[frames], frames < 0))])

    def try_rival() -> _Contender:
        rival = state.rivals[rank] if len(state.rivals) else leader.rival
        return _Contender(leader.frames, rival, Ascent.start(problem.region(leader.frames).clean))

    def reheat(rival: Array = leader.rival, size: float = 0.5) -> _Contender:
        return _Contender(best.frames, rival, Ascent.start(best.pixels, size, _SLOW_SHRINKING))

    def aim() -> _Contender:
        has_rivals = len(state.rivals) > 0
        return reheat(
            state.rivals[jnp.argsort(-state.rival_margins)[rank]] if has_rivals else leader.rival, 1
        )

    def swap() -> _Contender:
        place = count - 1 - rank % jnp.maximum(count, 1)
        frames = best.frames.at[place].set(spare_frame(best.frames, rank))
        pixels = best.pixels.at[place].set(_from_clean(problem, frames).ascent.position[place])
        return _Contender(frames, leader.rival, Ascent.start(pixels))

    ways = [lambda: leader] * 3 + [try_frame, try_spread, try_rival, reheat, aim, swap]
    return lax.switch(action, ways)
