"""The base of models that put something before another model."""

from dataclasses import dataclass, replace
from typing import Any, Self

from sva_jax.engine.classifier import Accelerated, Classifier


@dataclass(frozen=True)
class Wrapper(Accelerated):
    """Holds the static half of the inner model, so its weights stay arguments of jit."""

    inner: Any  # its apply_fn
    inner_is_random: bool

    def inner_model(self, params: Any) -> Classifier:
        return Classifier(self.inner, params, random=self.inner_is_random)

    @property
    def in_float32(self) -> Self:
        return replace(self, inner=self.inner_model(None).exact_apply_fn)
