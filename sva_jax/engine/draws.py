"""A random model: the attack climbs an average of draws, and the judge holds a vote among them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from sva_jax.core.goal import Goal
from sva_jax.core.shapes import Clip, Forward, Logits
from sva_jax.core.verdict import decide

Draw = Callable[[PRNGKeyArray], Logits]

_FOR_A_PREDICTION = 32
_MOST_DRAWS = 256
_SURE = 3.5  # the majority's lead, in standard deviations of a fair coin's


class Ruling(NamedTuple):
    logits: Logits
    is_sure: Array | bool = True


def mean_of(draw: Draw, key: PRNGKeyArray, count: int = _FOR_A_PREDICTION) -> Logits:
    return lax.map(draw, jax.random.split(key, count)).mean(axis=0)


def averaged(forward: Forward, samples: int) -> Forward:
    def mean(clip: Clip, key: PRNGKeyArray) -> Logits:
        # Recomputed, or a gradient would hold every draw's activations at once.
        return mean_of(jax.checkpoint(lambda key: forward(clip, key)), key, samples)

    return forward if samples == 1 else mean


def vote(draw: Draw, goal: Goal, key: PRNGKeyArray) -> Ruling:
    """Draws until it is plain whether most draws meet the goal, and gives the median draw.

    So its logits are ones that the model really gave, and they side with the majority.
    """

    def is_met(logits: Logits) -> Array:
        return decide(logits, logits, goal.label, goal.target, top_k=goal.top_k).success

    def is_sure(count: Array, met: Array) -> Array:
        return (2 * met - count) ** 2 > jnp.int32(_SURE**2 * count.astype(jnp.float32))

    def add_draw(so_far: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, met, drawn = so_far
        logits = draw(jax.random.fold_in(key, count))
        return count + 1, met + jnp.int32(is_met(logits)), drawn.at[count].set(logits)

    like = jax.eval_shape(draw, key)
    count, met, drawn = lax.while_loop(
        lambda so_far: (so_far[0] < _MOST_DRAWS) & ~is_sure(*so_far[:2]),
        add_draw,
        (jnp.int32(0), jnp.int32(0), jnp.zeros((_MOST_DRAWS, *like.shape), like.dtype)),
    )
    is_unused = jnp.arange(_MOST_DRAWS) >= count
    order = jnp.lexsort((jax.vmap(goal.margin)(drawn), jax.vmap(is_met)(drawn), is_unused))
    is_finite = jnp.isfinite(drawn).all()
    return Ruling(jnp.where(is_finite, drawn[order[count // 2]], jnp.nan), is_sure(count, met))
