"""Searches: which frames to attack. Ties go to the earlier frame."""

from abc import abstractmethod
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, PRNGKeyArray

from sva_jax.core.parts import Part
from sva_jax.core.problem import Problem
from sva_jax.core.shapes import Clip, Frames
from sva_jax.core.usage import Usage
from sva_jax.methods.attacks import Attack
from sva_jax.methods.scores import Score, Scores


class Choice(NamedTuple):
    """One clip's chosen frames in the order picked, and the clean clip's scores if any."""

    frames: Frames
    scores: Scores | None = None
    usage: Usage = Usage()


class Search(Part):
    @abstractmethod
    def __call__(self, problem: Problem, attack: Attack, count: int, key: PRNGKeyArray) -> Choice:
        """Chooses `count` distinct frames for `attack`."""

    @property
    def tries_frames(self) -> bool:
        """Whether it may evaluate regions of one frame, whose shortcut takes seconds to trace."""
        return True


@dataclass(frozen=True)
class _ScoredSearch(Search):
    score: Score

    def __post_init__(self) -> None:
        self.require("score", Score)


class SingleStepSearch(_ScoredSearch):
    """Scores the clean clip once, so its scores serve every count."""

    @abstractmethod
    def pick(self, scores: Scores, count: int) -> Frames: ...

    @property
    def tries_frames(self) -> bool:
        return self.score.tries_frames

    def __call__(self, problem: Problem, attack: Attack, count: int, key: PRNGKeyArray) -> Choice:
        scores, usage = self.score.run(problem, attack, key)
        return Choice(self.pick(scores, count), scores, usage)


@dataclass(frozen=True)
class TopN(SingleStepSearch):
    """The N best frames."""

    def pick(self, scores: Scores, count: int) -> Frames:
        return lax.top_k(scores, count)[1]


@dataclass(frozen=True)
class Section(SingleStepSearch):
    """The best frame in each of N sections. Section i starts at floor(i T / N)."""

    def pick(self, scores: Scores, count: int) -> Frames:
        frame = jnp.arange(len(scores))[None]
        starts = (jnp.arange(count + 1) * len(scores) // count)[:, None]
        inside = (starts[:-1] <= frame) & (frame < starts[1:])
        return jnp.where(inside, scores[None], -jnp.inf).argmax(axis=1)


@dataclass(frozen=True)
class Greedy(_ScoredSearch):
    """N rounds. Each adds the best unused frame of a working clip, which it then attacks.

    A round does not depend on N, so the first n picks are the search for n frames.
    """

    def __call__(self, problem: Problem, attack: Attack, count: int, key: PRNGKeyArray) -> Choice:
        return self.for_each_count(problem, attack, count, key)[-1]

    def for_each_count(
        self, problem: Problem, attack: Attack, count: int, key: PRNGKeyArray
    ) -> list[Choice]:
        """The choices of 1, 2, ... `count` frames, from one search."""

        def attack_picks(working: Problem, frames: Frames, new: Array, key: Array) -> tuple:
            region = problem.region(frames) if self.score.rebuilds else working.region(new[None])
            pixels, usage = attack.run(region, key)
            return region.insert(pixels), usage.total()

        def add_frame(index: Array, state: _Rounds) -> _Rounds:
            model_key, score_key, attack_key = jax.random.split(jax.random.fold_in(key, index), 3)
            working = problem.starting_from(state.clip, model_key, is_same=index == 0)
            unused = ~frame_mask(state.frames, problem.length)
            scores, scoring = self.score.run(working, attack, score_key, unused)
            new = jnp.where(unused, scores, -jnp.inf).argmax().astype(state.frames.dtype)
            frames = state.frames.at[index].set(new)
            clip, attacking = lax.cond(
                index < count - 1,  # nothing scores the last round's working clip
                lambda: attack_picks(working, frames, new, attack_key),
                lambda: (state.clip, Usage().total()),
            )
            rounds = jnp.arange(count)
            usage = state.usage + (scoring + working.shared.usage) * (rounds >= index)
            usage += attacking * (rounds > index)
            return _Rounds(clip, frames, jnp.where(index == 0, scores, state.clean_scores), usage)

        no_scores, unspent = (
            jnp.zeros(problem.length, problem.clip.dtype),
            Usage() * jnp.arange(count),
        )
        end = lax.fori_loop(
            0, count, add_frame, _Rounds(problem.clip, jnp.full(count, -1), no_scores, unspent)
        )
        return [
            Choice(
                end.frames[: last + 1], end.clean_scores, jax.tree.map(itemgetter(last), end.usage)
            )
            for last in range(count)
        ]


class _Rounds(NamedTuple):
    clip: Clip  # the working clip
    frames: Frames
    clean_scores: Scores
    usage: Usage  # for each round, all that its pick depends on


class _Baseline(Search):
    """Chooses without asking the model."""

    @property
    def tries_frames(self) -> bool:
        return False


@dataclass(frozen=True)
class Uniform(_Baseline):
    """Frames floor(i T / N)."""

    def __call__(self, problem: Problem, attack: Attack, count: int, key: PRNGKeyArray) -> Choice:
        return Choice(jnp.arange(count) * problem.length // count)


@dataclass(frozen=True)
class Random(_Baseline):
    """N distinct frames, uniformly."""

    def __call__(self, problem: Problem, attack: Attack, count: int, key: PRNGKeyArray) -> Choice:
        return Choice(jax.random.permutation(key, problem.length)[:count])


@dataclass(frozen=True)
class Dense(_Baseline):
    """All T frames, whatever N above 0."""

    def __call__(self, problem: Problem, attack: Attack, count: int, key: PRNGKeyArray) -> Choice:
        return Choice(jnp.arange(problem.length))


def frame_mask(frames: Frames, length: int) -> Bool[Array, " T"]:
    return (frames[:, None] == jnp.arange(length)[None]).any(axis=0)
