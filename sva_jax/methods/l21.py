"""The sparse attack of Wei et al. (AAAI 2019). It uses only what a user's own method could."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from sva_jax.core.problem import Problem
from sva_jax.core.shapes import Pixels
from sva_jax.core.usage import Usage
from sva_jax.methods.attacks import check_steps
from sva_jax.methods.method import Strategy
from sva_jax.methods.searches import Choice


@dataclass(frozen=True)
class L21(Strategy):
    """Adam on lambda * sum_t |E_t|_2 - loss(x + E), within eps. It keeps the N largest frames of E.

    Attributes:
        steps: Gradient passes, after the one on the clean clip.
        step_size: Adam's rate, as a share of eps.
        penalty: A frame stays at zero while its gradient's L2 norm is under lambda. So lambda is
            this share of the largest such norm among the frames that must go.
    """

    steps: int = 39
    step_size: float = 0.25
    penalty: float = 1.0

    def __post_init__(self) -> None:
        check_steps(self, self.steps, self.step_size)
        if not 0 <= self.penalty < jnp.inf:
            raise ValueError(f"{self} needs a penalty of 0 or more.")

    def __call__(self, problem: Problem, count: int, key: PRNGKeyArray) -> tuple[Choice, Pixels]:
        region = problem.region(jnp.arange(problem.length))
        slopes = jnp.append(-jnp.sort(-_norms(problem.clean_pass().gradient)), 0)
        weight = self.penalty * slopes[count]
        adam = optax.scale_by_adam(eps=1e-20)  # a pixel's gradient can be far under the usual 1e-8

        def step(index: int, state: tuple) -> tuple:
            pixels, moments, usage = state
            here = region.differentiate(pixels, jax.random.fold_in(key, index))
            shrinking = jax.grad(lambda change: _norms(change).sum())(pixels - region.clean)
            move, moments = adam.update(here.gradient - weight * shrinking, moments)
            pixels = region.project(pixels + self.step_size * region.eps * move)  # type: ignore[operator]
            return pixels, moments, usage + here.usage

        start = region.clean, adam.init(region.clean), Usage()
        pixels, _, usage = lax.fori_loop(0, self.steps, step, start)
        sizes = _norms(pixels - region.clean)
        frames = lax.top_k(sizes, count)[1]
        return Choice(frames, sizes, usage), pixels[frames]


def _norms(clip: Array) -> Array:
    return optax.safe_norm(clip.reshape(len(clip), -1), 0.0, axis=1)
