"""`defend`: puts a function before the model, in such a way that attacks see through it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from sva_jax.core.pixels import straight_through
from sva_jax.core.shapes import Clip, Logits
from sva_jax.defences.defence import Defence
from sva_jax.engine.checks import check_count, check_model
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
        samples: How many draws of a random defence each step of an attack averages. The defended
            model itself draws once a call, as it is deployed.
        differentiable: If false, gradients pass straight through it. The default tries it on a
            seeded clip, and is false if the gradient is zero or undefined. Whatever else in it
            hides the gradient is found when it is attacked.
    """
    check_model(model)
    check_count("samples", samples, 1)
    is_random = getattr(defence, "random", False) if random is None else random
    defended = Defended(model.apply_fn, model.random, defence, is_random, samples, True)
    if differentiable is None and _smooth_of(defence):
        differentiable = False
    if differentiable is None:
        differentiable = _has_gradient(defended, model.spec.shape if model.spec else _PROBE_SHAPE)
    defended = replace(defended, differentiable=differentiable)
    return replace(model, apply_fn=defended, random=model.random or is_random)


def undefended(model: Classifier) -> Classifier:
    """The model behind all its defences, or the very same object if it has none."""
    while isinstance(defended := model.apply_fn, Defended):
        model = replace(model, apply_fn=defended.inner, random=defended.inner_is_random)
    return model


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

        def logits(clip: Clip) -> Logits:
            own_key, inner_key = jax.random.split(key) if self.is_random else (key, key)
            return model.forward(self.change(clip, own_key), inner_key)

        return map_in_chunks(logits, clips, len(clips))

    @property
    def traits(self) -> Traits:
        inner = Traits.of(self.inner)
        traits = inner.behind(lambda stand_in: replace(self, inner=stand_in))
        if smooth := self._smooth:
            behind_smooth = replace(self, inner=inner.smooth or self.inner, defence=smooth)
            traits = traits._replace(smooth=replace(behind_smooth, differentiable=True))
        is_ours = isinstance(self.defence, Defence) and self.defence.is_built_in()
        return traits._replace(
            is_vetted=inner.is_vetted and is_ours,
            is_bridged=inner.is_bridged or not self.differentiable,
            samples=self.samples if self.is_random else inner.samples,
            keeps_clips_apart=True,
        )

    @property
    def _smooth(self) -> Callable[..., Clip] | None:
        return None if self.differentiable else _smooth_of(self.defence)

    def change(self, clip: Clip, key: PRNGKeyArray) -> Clip:
        seen, keys = (
            clip if self.differentiable else lax.stop_gradient(clip),
            [key] * self.is_random,
        )
        changed = self.defence(seen, *keys)
        if changed.shape != clip.shape:
            raise ValueError(f"A defence keeps the shape {clip.shape}, but gave {changed.shape}.")
        changed = changed.astype(clip.dtype)
        if self.differentiable:
            return changed
        return straight_through(self._smooth(clip, *keys) if self._smooth else clip, changed)


def _smooth_of(defence: Callable[..., Clip]) -> Callable[..., Clip] | None:
    smooth = getattr(defence, "smooth", None)
    return smooth if isinstance(defence, Defence) and callable(smooth) else None


def _has_gradient(defended: Defended, shape: tuple[int, ...]) -> bool:
    with jax.ensure_compile_time_eval():
        key = jax.random.key(0)
        clip, direction = jax.random.uniform(key, (2, *shape))
        jax.eval_shape(defended.change, clip, key)  # lets a fault in the defence itself raise
        try:
            _, pull_back = jax.vjp(lambda clip: defended.change(clip, key), clip)
        except ValueError, NotImplementedError:  # as from a callback or a while loop
            return False
        return bool(pull_back(direction)[0].any())
