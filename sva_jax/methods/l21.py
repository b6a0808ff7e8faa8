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
from sva_jax.methods.searches import Choice, frame_mask


@dataclass(frozen=True)
class L21(Strategy):
    """Adam on lambda * sum_t |E_t|_2 - loss(x + E), within eps. It keeps the N largest frames of E.

    The penalty shrinks those frames too, so the last quarter of the steps goes on without it, on
    them alone.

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
        choosing_steps = self.steps - self.steps // 4

        def step(index: int, state: tuple) -> tuple:
            pixels, moments, sizes, usage = state
            is_choosing = index < choosing_steps
            here = region.differentiate(pixels, jax.random.fold_in(key, index))
            shrinking = jax.grad(lambda change: _norms(change).sum())(pixels - region.clean)
            move, moments = adam.update(here.gradient - is_choosing * weight * shrinking, moments)
            pixels = region.project(pixels + self.step_size * region.eps * move)  # type: ignore[operator]
            sizes = jnp.where(is_choosing, _norms(pixels - region.clean), sizes)
            is_kept = frame_mask(lax.top_k(sizes, count)[1], problem.length)
            is_kept |= index + 1 < choosing_steps
            pixels = jnp.where(is_kept[:, None, None, None], pixels, region.clean)
            return pixels, moments, sizes, usage + here.usage

        start = region.clean, adam.init(region.clean), jnp.zeros_like(slopes[1:]), Usage()
        pixels, _, sizes, usage = lax.fori_loop(0, self.steps, step, start)
        frames = lax.top_k(sizes, count)[1]
        return Choice(frames, sizes, usage), pixels[frames]


def _norms(clip: Array) -> Array:
    return optax.safe_norm(clip.reshape(len(clip), -1), 0.0, axis=1)
