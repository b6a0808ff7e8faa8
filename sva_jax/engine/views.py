"""The forms in which an attack can see a model, and which of them a given model has."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PRNGKeyArray

from sva_jax.core.pixels import to_unit_range
from sva_jax.core.result import Route
from sva_jax.core.shapes import Clip, Forward
from sva_jax.engine.classifier import Classifier
from sva_jax.engine.memory import gradient_bytes
from sva_jax.rewrite import twins
from sva_jax.rewrite.derivatives import has_own_rules
from sva_jax.rewrite.program import trace


class View(NamedTuple):
    route: Route
    rewrite: Callable[[Forward, Clip, PRNGKeyArray], Forward | None] | None = None

    def of(self, model: Classifier, like: Clip, key: PRNGKeyArray) -> Forward | None:
        """For clips like this one. None if the model has nothing for this view to change."""
        if self.route != Route.QUERIES:
            model = replace(model, apply_fn=model.traits.twin or model.apply_fn)
        return self.rewrite(model.forward, like, key) if self.rewrite else model.forward

    def has_gradient(self, model: Classifier, clips: Array) -> bool:
        """Whether the model has this view, and a gradient in it."""
        return "gradient" in self._facts(model, clips)

    def may_hide(self, model: Classifier, clips: Array) -> bool:
        """Whether its program leaves room for a gradient that looks sound and is not."""
        return "may hide" in self._facts(model, clips)

    def has_own_rules(self, model: Classifier, clips: Array) -> bool:
        return "own rules" in self._facts(model, clips)

    def gradient_bytes(self, model: Classifier, clips: Any) -> int:
        """About how many bytes a pass holds for one of these clips."""
        return _held.eval_shape(self, model, _one_of(clips)).shape[1]

    def _facts(self, model: Classifier, clips: Array) -> dict[str, None]:
        return _facts.eval_shape(self, model, _one_of(clips))


SEEN_THROUGH = View(Route.TWIN, twins.seen_through)
AS_WRITTEN = View(Route.GRADIENT)
BYPASSED = View(Route.TWIN, twins.bypassed)
UNAWARE = View(Route.UNAWARE, twins.unaware)
BLACK_BOX = View(Route.QUERIES)


def _one_of(clips: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(clips.shape[1:], clips.dtype)


@partial(jax.jit, static_argnums=0)  # only for its cache: the answer is the result's structure
def _facts(view: View, model: Classifier, clip: Array) -> dict[str, None]:
    like, key = to_unit_range(clip), jax.random.key(0)
    if (forward := view.of(model, like, key)) is None:
        return {}
    program = trace(forward, like, key)[0]
    facts = {
        "gradient": twins.has_gradient(program),
        "may hide": twins.may_hide(program),
        "own rules": has_own_rules(program),
    }
    return {name: None for name, holds in facts.items() if holds}


@partial(jax.jit, static_argnums=0)  # likewise: the answer is in the result's shape
def _held(view: View, model: Classifier, clip: Array) -> Array:
    like, key = to_unit_range(clip), jax.random.key(0)
    forward = view.of(model, like, key) or model.forward
    return jnp.empty((0, gradient_bytes(forward, like, key, is_opaque=bool(model.traits.host))))
