"""`defend`: puts a function before the model, in such a way that attacks see through it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from sva_jax.core.pixels import straight_through
from sva_jax.core.shapes import Clip, Forward
from sva_jax.engine.checks import check_count
from sva_jax.engine.classifier import Classifier
from sva_jax.engine.wrapper import Wrapper

_PROBE_SHAPE = (8, 16, 16, 3)


def defend(
    model: Classifier,
    defence: Callable[..., Clip],
    *,
    random: bool | None = None,
    samples: int = 4,
    differentiable: bool | None = None,
) -> Classifier:
    """The model behind a defence. Attacking it is the adaptive attack.

    Args:
        model: The classifier to defend.
        defence: `defence(clip)` changes one float clip (T, H, W, C) in [0, 1], and keeps its shape.
        random: Whether it is called as `defence(clip, key)`. A `Defence` knows that by itself.
        samples: Over how many keys the logits of a random defence are averaged. Every step of an
            attack draws new ones, and so does the verdict.
        differentiable: If false, gradients pass straight through it. The default tries it on a
            seeded clip, and is false if the gradient is zero or undefined.
    """
    check_count("samples", samples, 1)
    is_random = getattr(defence, "random", False) if random is None else random
    defended = Defended(model.apply_fn, model.random, defence, is_random, samples, True)
    if differentiable is None:
        differentiable = _has_gradient(defended, model.spec.shape if model.spec else _PROBE_SHAPE)
    defended = replace(defended, differentiable=differentiable)
    return replace(model, apply_fn=defended, random=model.random or is_random)


@dataclass(frozen=True)
class Defended(Wrapper):
    defence: Callable[..., Clip]
    is_random: bool
    samples: int
    differentiable: bool

    def __call__(self, params: Any, clips: Array, key: PRNGKeyArray | None = None) -> Array:
        forward: Any = self._before(self.inner_model(params).forward)
        return jax.vmap(forward, (0, None))(clips, key)

    def prepare(self, params: Any, like: Clip) -> Forward:
        return self._before(self.inner_model(params).prepare(like))

    def change(self, clip: Clip, key: PRNGKeyArray) -> Clip:
        seen = clip if self.differentiable else lax.stop_gradient(clip)
        changed = self.defence(seen, *[key] * self.is_random)
        if changed.shape != clip.shape:
            raise ValueError(f"A defence keeps the shape {clip.shape}, but gave {changed.shape}.")
        changed = changed.astype(clip.dtype)
        return changed if self.differentiable else straight_through(clip, changed)

    def _before(self, forward: Forward) -> Forward:
        if not self.is_random:
            return lambda clip, key: forward(self.change(clip, key), key)

        @jax.checkpoint  # or a gradient would hold every sample's activations at once
        def one_sample(clip: Clip, keys: PRNGKeyArray) -> Array:
            return forward(self.change(clip, keys[0]), keys[1])

        def mean_logits(clip: Clip, key: PRNGKeyArray) -> Array:
            keys = jax.random.split(key, (self.samples, 2))
            return lax.map(lambda own: one_sample(clip, own), keys).mean(axis=0)

        return mean_logits


def _has_gradient(defended: Defended, shape: tuple[int, ...]) -> bool:
    with jax.ensure_compile_time_eval():
        key = jax.random.key(0)
        clip, direction = jax.random.uniform(key, (2, *shape))
        jax.eval_shape(defended.change, clip, key)  # lets a fault in the defence itself raise
        try:
            _, pull_back = jax.vjp(lambda clip: defended.change(clip, key), clip)
        except (ValueError, NotImplementedError):  # as from a callback or a while loop
            return False
        return bool(pull_back(direction)[0].any())
