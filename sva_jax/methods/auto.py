"""The default method: ascend on MoG's frames and, if that fails, try other classes and frames."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PRNGKeyArray
from optax.tree_utils import tree_where

from sva_jax.core.goal import NO_RIVAL
from sva_jax.core.problem import Pass, Problem
from sva_jax.core.shapes import Frames, Pixels
from sva_jax.core.verdict import Verdict
from sva_jax.methods.ascent import Ascent, Iterate, Standing
from sva_jax.methods.scores import gradient_magnitudes
from sva_jax.methods.searches import Choice
from sva_jax.methods.square import Square
from sva_jax.methods.stepper import Query, Stepper

# With the default effort: how many spare frames and runner-up classes get a trial.
_DEFAULT_EFFORT, _SPARE_FRAMES, _RIVALS = 40, 6, 6
_CONTINUE, _TRY_FRAME, _TRY_RIVAL = range(3)


class _Schedule(NamedTuple):
    """Columns, with a row for each turn."""

    actions: Array
    passes: Array
    ranks: Array  # of the frame, from the weakest chosen one on, or of the wrong class


class _Contender(NamedTuple):
    frames: Frames
    rival: Array | int
    ascent: Ascent


class _Turn(NamedTuple):
    number: Array  # its row in the schedule
    passes_left: Array
    contender: _Contender
    standing: Standing  # the best within this turn


class AutoState(NamedTuple):
    num_frames: Array  # how many may change
    ranked_frames: Frames
    ranked_rivals: Array
    passes_left: Array
    turn: _Turn
    leader: _Contender  # of the turns that are over
    promise: Array  # the leader's margin at the end of its trial
    best: Iterate
    bar: Array  # the margin in our passes that the judge would call zero


@dataclass(frozen=True)
class Auto(Stepper[AutoState]):
    """Chooses frames and attacks them, within a budget.

    Attributes:
        effort: The most gradient passes to spend on a clip.
        margin: Stop once the judge is fooled by this many logits. With None, and on a random
            model, the whole effort is spent.
        queries: The most that `Square` may spend on a clip whose gradient is missing or hidden.
    """

    effort: int = _DEFAULT_EFFORT
    margin: float | None = 0.25
    queries: int = Square.queries

    def __post_init__(self) -> None:
        if not isinstance(self.effort, int) or not 2 <= self.effort < 2**31:
            raise ValueError(f"Auto's effort is a whole number of passes, at least 2: {self}.")
        self.by_queries()  # which checks the other fields

    def without_early_stop(self) -> "Auto":
        return replace(self, margin=None)

    def by_queries(self) -> Square:
        return Square(self.queries, self.margin)

    def init(self, problem: Problem, count: int, key: PRNGKeyArray) -> AutoState:
        return self.start(problem, count, count, key)

    def start(
        self, problem: Problem, count: Array | int, width: int, key: PRNGKeyArray
    ) -> AutoState:
        """On MoG's best `count` frames, which may be traced, padded to `width`."""
        ranked_frames = jnp.argsort(-gradient_magnitudes(problem))
        rivals = problem.goal.rivals(problem.clean_pass().logits)[:_RIVALS]
        region = problem.region(jnp.where(jnp.arange(width) < count, ranked_frames[:width], -1))
        ascent = Ascent.start(region).step(region, region.clean_pass())
        first, clean = _Contender(region.frames, jnp.int32(NO_RIVAL), ascent), Iterate.clean(region)
        turn = _Turn(jnp.int32(0), self._schedule(problem, rivals).passes[0], first, clean.standing)
        can_change = (problem.eps > 0) & (count > 0)
        return AutoState(
            jnp.int32(count),
            ranked_frames,
            rivals,
            passes_left=jnp.int32(can_change * (self.effort - 1)),  # the clean pass was the first
            turn=turn,
            leader=first,
            promise=jnp.full_like(problem.eps, -jnp.inf),
            best=clean,
            bar=jnp.zeros_like(problem.eps),
        )

    def ask(self, problem: Problem, state: AutoState) -> Query:
        frames, rival, ascent = state.turn.contender
        return Query(frames, problem.region(frames).finish(ascent.position), rival)

    def step(self, problem: Problem, state: AutoState, here: Pass) -> AutoState:
        (frames, pixels, rival), standing = self.ask(problem, state), Standing.of(problem, here)
        is_best = standing.beats(state.best.standing, state.bar)
        is_best |= self._is_enough(problem, standing.margin - state.bar)
        best = tree_where(is_best, Iterate(frames, pixels, standing), state.best)

        turn = state.turn
        ascent = turn.contender.ascent.step(problem.region(frames), here)
        standing = tree_where(standing.beats(turn.standing, state.bar), standing, turn.standing)
        turn = _Turn(turn.number, turn.passes_left - 1, _Contender(frames, rival, ascent), standing)
        state = state._replace(passes_left=state.passes_left - 1, turn=turn, best=best)
        is_over = turn.passes_left == 0
        return lax.cond(is_over, lambda: self._next_turn(problem, state), lambda: state)

    def done(self, problem: Problem, state: AutoState) -> Array:
        margin = state.best.standing.margin - state.bar
        return (state.passes_left == 0) | self._is_enough(problem, margin)

    def finish(self, problem: Problem, state: AutoState) -> tuple[Choice, Pixels]:
        return Choice(state.best.frames, gradient_magnitudes(problem)), state.best.pixels

    def resume(
        self, problem: Problem, state: AutoState, verdict: Verdict
    ) -> tuple[AutoState, Array]:
        """Moves the bar by as much as our passes flattered the answer."""
        state = state._replace(bar=state.best.standing.flattery(problem, verdict))
        return state, ~self.done(problem, state)

    def _is_enough(self, problem: Problem, margin: Array) -> Array:
        never_stops = self.margin is None or problem.is_random
        return jnp.array(False) if never_stops else margin >= self.margin  # type: ignore[operator]

    def _next_turn(self, problem: Problem, state: AutoState) -> AutoState:
        """A trial that ends with the best margin takes the lead. Once one fools, trials stop."""
        (actions, passes, ranks), ended = self._schedule(problem, state.ranked_rivals), state.turn
        is_trial = actions != _CONTINUE
        wins = is_trial[ended.number] & (ended.standing.margin > state.promise)
        promise = jnp.where(wins, ended.standing.margin, state.promise)
        leader = tree_where(wins | ~is_trial[ended.number], ended.contender, state.leader)

        lacks_frame = (actions == _TRY_FRAME) & (state.num_frames + ranks > problem.length)
        is_skipped = is_trial & ((state.best.standing.margin > state.bar) | lacks_frame)
        number = jnp.int32(jnp.argmax(~is_skipped & (jnp.arange(len(actions)) > ended.number)))
        challenger = _challenger(problem, state, leader, actions[number], ranks[number])
        contender = tree_where(is_trial[number], challenger, leader)
        turn = _Turn(number, passes[number], contender, Standing.of(problem, problem.clean_pass()))
        return state._replace(turn=turn, leader=leader, promise=promise)

    def _schedule(self, problem: Problem, ranked_rivals: Array) -> _Schedule:
        """A fifth of the effort for MoG's frames, nearly half for trials, then their winner."""
        scale = self.effort / _DEFAULT_EFFORT
        trial = max(2, int(2 * scale))
        rivals = min(len(ranked_rivals), int(_RIVALS * scale))
        spare_frames = min(problem.length - 1, _SPARE_FRAMES, int(_SPARE_FRAMES * scale))
        # A frame's trial gets its first gradient from the clean pass.
        turns = [
            (_TRY_FRAME, trial - 1, 0),
            (_CONTINUE, self.effort // 5 - trial, 0),
            *((_TRY_FRAME, trial - 1, rank + 1) for rank in range(spare_frames)),
            *((_TRY_RIVAL, trial, rank) for rank in range(rivals)),
            (_CONTINUE, self.effort, 0),
        ]
        rows = np.array([turn for turn in turns if turn[1] > 0], np.int32)
        return _Schedule(*map(jnp.asarray, rows.T))


def _challenger(
    problem: Problem, state: AutoState, leader: _Contender, action: Array, rank: Array
) -> _Contender:
    """A fresh ascent, on the leader's frames and rival with one of them changed."""
    frames, rival, weakest = leader.frames, leader.rival, state.num_frames - 1
    swapped = frames.at[weakest].set(state.ranked_frames[weakest + rank])
    region = problem.region(jnp.where(action == _TRY_FRAME, swapped, frames))
    if len(state.ranked_rivals):
        rival = jnp.where(action == _TRY_RIVAL, state.ranked_rivals[rank], rival)
    ascent = Ascent.start(region)
    ascent = tree_where(action == _TRY_FRAME, ascent.step(region, region.clean_pass()), ascent)
    return _Contender(region.frames, rival, ascent)
