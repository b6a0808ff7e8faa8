"""The default method: ascend on MoG's frames and, if that fails, try other classes and frames."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from sva_jax.core.goal import NO_RIVAL
from sva_jax.core.problem import Problem, Region
from sva_jax.core.shapes import Pixels
from sva_jax.core.usage import Usage
from sva_jax.methods.ascent import Ascent, Iterate, choose
from sva_jax.methods.method import Strategy
from sva_jax.methods.scores import gradient_magnitudes
from sva_jax.methods.searches import Choice

# With the default effort: how many spare frames and runner-up classes get a trial.
_DEFAULT_EFFORT, _SPARE_FRAMES, _RIVALS = 40, 6, 6
_CONTINUE, _TRY_FRAME, _TRY_RIVAL = range(3)


class _Turn(NamedTuple):
    """A row of the schedule or, as arrays, its columns."""

    action: Array | int
    passes: Array | int
    rank: Array | int = 0  # of the frame, from the weakest chosen one on, or of the wrong class


class _Leader(NamedTuple):
    ascent: Ascent
    rival: Array
    promise: Array  # its margin at the end of its trial


@dataclass(frozen=True)
class Auto(Strategy):
    """Chooses frames and attacks them, within a budget.

    Attributes:
        effort: The most gradient passes to spend on a clip.
        margin: Stop once the clip is fooled by this many logits. That is right only for top-1
            accuracy: with None, and on a random model, the whole effort is spent.
    """

    effort: int = _DEFAULT_EFFORT
    margin: float | None = 0.25

    def __post_init__(self) -> None:
        if not isinstance(self.effort, int) or not 2 <= self.effort < 2**31:
            raise ValueError(f"Auto's effort is a whole number of passes, at least 2: {self}.")
        if self.margin is not None and not (isinstance(self.margin, Real) and self.margin > 0):
            raise ValueError(f"Auto's margin is a positive gap in logits, or None: {self}.")

    def without_early_stop(self) -> "Auto":
        return replace(self, margin=None)

    def region_sizes(self, count: int) -> set[int]:
        return {count}

    def __call__(self, problem: Problem, count: int, key: PRNGKeyArray) -> tuple[Choice, Pixels]:
        best, usage = self.attack(problem, count, count, key)
        return Choice(best.frames, gradient_magnitudes(problem), usage), best.pixels

    def attack(
        self, problem: Problem, count: Array | int, width: int, key: PRNGKeyArray
    ) -> tuple[Iterate, Usage]:
        """The best attack found on `count` frames, which may be traced, padded to `width`."""
        ranked_frames = jnp.argsort(-gradient_magnitudes(problem))
        rivals = problem.goal.rivals(problem.clean_pass().logits)
        turns = self._schedule(len(rivals), problem.length - 1)
        schedule = _Turn(*map(jnp.asarray, np.array(turns).T))
        enough = jnp.inf if self.margin is None or problem.is_random else self.margin
        budget = jnp.where(problem.eps > 0, self.effort - 1, 0)  # the clean pass is the first
        region_of = problem.regions(width)

        def challenge(turn: _Turn, leader: _Leader) -> tuple[Region, Ascent, Array]:
            """The leader's region, ascent and rival, or a fresh ascent with one thing changed."""
            frames, rival = leader.ascent.best.frames, leader.rival
            swapped = frames.at[count - 1].set(ranked_frames[count - 1 + turn.rank])
            frames = jnp.where(turn.action == _TRY_FRAME, swapped, frames)
            if len(rivals):
                rival = jnp.where(turn.action == _TRY_RIVAL, rivals[turn.rank], rival)
            region = region_of(frames).against(rival)
            fresh = Ascent.start(region)
            fresh = choose(
                turn.action == _TRY_FRAME, fresh.step(region, region.clean_pass()), fresh
            )
            return region, choose(turn.action == _CONTINUE, leader.ascent, fresh), rival

        def take_turn(state: tuple[Array, _Leader, Iterate, Usage]) -> tuple:
            index, leader, best, usage = state
            turn = jax.tree.map(lambda column: column[index], schedule)
            is_trial = turn.action != _CONTINUE
            lacks_frame = (turn.action == _TRY_FRAME) & (count + turn.rank > problem.length)
            is_skipped = is_trial & (index > 0) & (best.fools | lacks_frame)
            passes = jnp.where(is_skipped, 0, jnp.minimum(turn.passes, budget - usage.gradient))
            region, ascent, rival = challenge(turn, leader)
            ascent, spent = ascent.run(region, passes, jax.random.fold_in(key, index), enough)
            promise = jnp.where(is_trial, ascent.best.margin, leader.promise)
            leads = ~is_trial | ((promise > leader.promise) & ~is_skipped)
            leader = choose(leads, _Leader(ascent, rival, promise), leader)
            best = choose(is_skipped, best, best.or_better(ascent.best))
            return index + 1, leader, best, usage + spent

        def goes_on(state: tuple[Array, _Leader, Iterate, Usage]) -> Array:
            index, leader, best, _ = state
            margin = jnp.maximum(best.margin, leader.ascent.best.margin)
            return (index < len(turns)) & ~(margin >= enough)

        region = region_of(jnp.where(jnp.arange(width) < count, ranked_frames[:width], -1))
        unmoved = Ascent.start(region)
        leader = _Leader(unmoved, jnp.int32(NO_RIVAL), unmoved.best.margin)
        start = jnp.int32(0), leader, unmoved.best, Usage().total()
        return lax.while_loop(goes_on, take_turn, start)[2:]

    def _schedule(self, rivals: int, spare_frames: int) -> list[_Turn]:
        """A fifth of the effort for MoG's frames, nearly half for trials, then their winner."""
        scale = self.effort / _DEFAULT_EFFORT
        trial = max(2, int(2 * scale))
        rivals = min(rivals, _RIVALS, int(_RIVALS * scale))
        spare_frames = min(spare_frames, _SPARE_FRAMES, int(_SPARE_FRAMES * scale))
        # A frame's trial gets its first gradient from the clean pass.
        return [
            _Turn(_TRY_FRAME, trial - 1),
            _Turn(_CONTINUE, max(0, self.effort // 5 - trial)),
            *(_Turn(_TRY_FRAME, trial - 1, rank + 1) for rank in range(spare_frames)),
            *(_Turn(_TRY_RIVAL, trial, rank) for rank in range(rivals)),
            _Turn(_CONTINUE, self.effort),
        ]
