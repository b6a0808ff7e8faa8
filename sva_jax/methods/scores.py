"""Scores: how vulnerable each frame is."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, PRNGKeyArray

from sva_jax.core.parts import Part
from sva_jax.core.problem import Problem
from sva_jax.core.usage import Usage
from sva_jax.methods.attacks import Attack

Scores = Float[Array, " T"]


class Score(Part):
    # After each pick, does greedy search attack all chosen frames afresh, or only the new one?
    rebuilds: ClassVar[bool] = False

    @abstractmethod
    def __call__(
        self, problem: Problem, attack: Attack, wanted: Bool[Array, " T"], key: PRNGKeyArray
    ) -> tuple[Scores, Usage]:
        """One number a frame; higher is more vulnerable. Only the `wanted` ones are read."""

    def run(
        self, problem: Problem, attack: Attack, key: PRNGKeyArray, wanted: Array | None = None
    ) -> tuple[Scores, Usage]:
        wanted = jnp.ones(problem.length, bool) if wanted is None else wanted
        scores, usage = self(problem, attack, wanted, key)
        chex.assert_shape(
            scores, (problem.length,), custom_message="A score gives one number a frame"
        )
        scores = scores.astype(problem.clip.dtype)
        return jnp.nan_to_num(scores, nan=jnp.finfo(scores.dtype).min), usage


@dataclass(frozen=True)
class MoG(Score):
    """Magnitude of gradients: the L1 norm of the loss gradient within the frame."""

    def __call__(
        self, problem: Problem, attack: Attack, wanted: Bool[Array, " T"], key: PRNGKeyArray
    ) -> tuple[Scores, Usage]:
        return gradient_magnitudes(problem), Usage()


def gradient_magnitudes(problem: Problem) -> Scores:
    return jnp.abs(problem.clean_pass().gradient).sum(axis=(1, 2, 3))


@dataclass(frozen=True)
class FRI(Score):
    """Frame-wise robustness intensity: the loss after attacking that frame alone.

    The trial attack is `probe` or, by default, the method's own.
    """

    probe: Attack | None = None
    rebuilds: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.probe is not None:
            self.require("probe", Attack)

    def __call__(
        self, problem: Problem, attack: Attack, wanted: Bool[Array, " T"], key: PRNGKeyArray
    ) -> tuple[Scores, Usage]:
        single_frame = problem.regions(1)

        def trial(frame: Array) -> tuple[Array, Usage]:
            region = single_frame(frame[None])
            pixels, attacking = (self.probe or attack).run(region, key)
            logits, judging = region.logits(pixels, jax.random.fold_in(key, problem.length))
            return problem.goal.loss(logits), attacking + judging

        wanted_first = jnp.argsort(~wanted)
        trials = problem.map_trials(trial, wanted_first, count=wanted.sum())
        losses, usages = jax.tree.map(lambda values: values[jnp.argsort(wanted_first)], trials)
        return losses, (usages * wanted).total()
