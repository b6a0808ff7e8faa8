"""`defend`: puts a function before the model, in such a way that attacks see through it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from sva_jax.core.pixels import straight_through
from sva_jax.core.shapes import Clip, Logits
from sva_jax.engine.checks import check_count
from sva_jax.engine.chunks import map_in_chunks
from sva_jax.engine.classifier import ApplyFn, Classifier, Traits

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
class Defended:
    """An `apply_fn`: the defence, and then `inner`."""

    inner: ApplyFn
    inner_is_random: bool
    defence: Callable[..., Clip]
    is_random: bool
    samples: int
    differentiable: bool

    def __call__(self, params: Any, clips: Array, key: Any = None) -> Array:
        model = Classifier(self.inner, params, random=self.inner_is_random)

        @jax.checkpoint  # or a gradient would hold every sample's activations at once
        def one_sample(clip: Clip, keys: PRNGKeyArray) -> Logits:
            return model.forward(self.change(clip, keys[0]), keys[1])

        def logits(clip: Clip) -> Logits:
            if not self.is_random:
                return model.forward(self.change(clip, key), key)
            keys = jax.random.split(key, (self.samples, 2))
            return lax.map(partial(one_sample, clip), keys).mean(axis=0)

        return map_in_chunks(logits, clips, len(clips))

    @property
    def traits(self) -> Traits:
        traits = Traits.of(self.inner).behind(lambda twin: replace(self, inner=twin))
        # A user's defence has had none of the checks that spare a known model its own.
        return traits._replace(gives_logits=False, keeps_clips_apart=True)

    def change(self, clip: Clip, key: PRNGKeyArray) -> Clip:
        seen = clip if self.differentiable else lax.stop_gradient(clip)
        changed = self.defence(seen, *[key] * self.is_random)
        if changed.shape != clip.shape:
            raise ValueError(f"A defence keeps the shape {clip.shape}, but gave {changed.shape}.")
        changed = changed.astype(clip.dtype)
        return changed if self.differentiable else straight_through(clip, changed)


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
