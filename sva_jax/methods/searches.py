"""Searches: which frames to attack. Ties go to the earlier frame."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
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


@dataclass(frozen=True)
class _ScoredSearch(Search):
    score: Score

    def __post_init__(self) -> None:
        self.require("score", Score)


class SingleStepSearch(_ScoredSearch):
    """Scores the clean clip once, so its scores serve every count."""

    @abstractmethod
    def pick(self, scores: Scores, count: int) -> Frames: ...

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
        return best_of_sections(scores, count, count)


def best_of_sections(scores: Scores, count: Array | int, width: int) -> Frames:
    """For a count that may be traced, padded to `width`."""
    frame = jnp.arange(len(scores))[None]
    starts = (jnp.arange(width + 1) * len(scores) // count)[:, None]
    inside = (starts[:-1] <= frame) & (frame < starts[1:])
    best = jnp.where(inside, scores[None], -jnp.inf).argmax(axis=1)
    return jnp.where(jnp.arange(width) < count, best, -1)


class Rounds(NamedTuple):
    """A greedy search so far."""

    clip: Clip  # the working clip
    frames: Frames  # -1 where none is picked yet
    clean_scores: Scores
    usage: Usage  # all that the picks so far took
    last_attack: Usage  # which only the next pick will need

    @classmethod
    def none(cls, problem: Problem, count: int) -> Rounds:
        no_scores, unspent = jnp.zeros(problem.length, problem.clip.dtype), Usage().total()
        return cls(problem.clip, jnp.full(count, -1), no_scores, unspent, unspent)


@dataclass(frozen=True)
class Greedy(_ScoredSearch):
    """N rounds. Each adds the best unused frame of a working clip, which it then attacks."""

    def __call__(self, problem: Problem, attack: Attack, count: int, key: PRNGKeyArray) -> Choice:
        add_frame = partial(self.add_frame, problem, attack, key)
        end = lax.fori_loop(0, count, add_frame, Rounds.none(problem, count))
        return Choice(end.frames, end.clean_scores, end.usage)

    def add_frame(
        self, problem: Problem, attack: Attack, key: PRNGKeyArray, index: Array, so_far: Rounds
    ) -> Rounds:
        model_key, score_key, attack_key = jax.random.split(jax.random.fold_in(key, index), 3)
        working, looking = problem.starting_from(so_far.clip, model_key, is_same=index == 0)

        unused = ~frame_mask(so_far.frames, problem.length)
        scores, scoring = self.score.run(working, attack, score_key, unused)
        best = jnp.where(unused, scores, -jnp.inf).argmax().astype(so_far.frames.dtype)
        frames = so_far.frames.at[index].set(best)

        def attack_picks() -> tuple[Clip, Usage]:
            region = problem.region(frames) if self.score.rebuilds else working.region(best[None])
            pixels, usage = attack.run(region, attack_key)
            return region.insert(pixels), usage.total()

        is_last = index == len(frames) - 1  # nothing will score its working clip
        clip, attacking = lax.cond(is_last, lambda: (so_far.clip, Usage().total()), attack_picks)
        clean_scores = jnp.where(index == 0, scores, so_far.clean_scores)
        usage = so_far.usage + so_far.last_attack + looking + scoring.total()
        return Rounds(clip, frames, clean_scores, usage, attacking)


@dataclass(frozen=True)
class Uniform(Search):
    """Frames floor(i T / N)."""

    def __call__(self, problem: Problem, attack: Attack, count: int, key: PRNGKeyArray) -> Choice:
        return Choice(jnp.arange(count) * problem.length // count)


@dataclass(frozen=True)
class Random(Search):
    """N distinct frames, uniformly."""

    def __call__(self, problem: Problem, attack: Attack, count: int, key: PRNGKeyArray) -> Choice:
        return Choice(jax.random.permutation(key, problem.length)[:count])


@dataclass(frozen=True)
class Dense(Search):
    """All T frames, whatever N above 0."""

    def __call__(self, problem: Problem, attack: Attack, count: int, key: PRNGKeyArray) -> Choice:
        return Choice(jnp.arange(problem.length))


def frame_mask(frames: Frames, length: int) -> Bool[Array, " T"]:
    return (frames[:, None] == jnp.arange(length)[None]).any(axis=0)
