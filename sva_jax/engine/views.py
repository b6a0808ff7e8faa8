"""The forms in which an attack can see a model, and which of them a given model has."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
from jax import Array
from jaxtyping import PRNGKeyArray

from sva_jax.core.pixels import to_unit_range
from sva_jax.core.result import Route
from sva_jax.core.shapes import Clip, Forward
from sva_jax.engine.classifier import Classifier
from sva_jax.rewrite import twins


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
        like = jax.ShapeDtypeStruct(clips.shape[1:], clips.dtype)
        return _if_it_has_gradient.eval_shape(self, model, like) is not None


SEEN_THROUGH = View(Route.TWIN, twins.seen_through)
AS_WRITTEN = View(Route.GRADIENT)
BYPASSED = View(Route.TWIN, twins.bypassed)
UNAWARE = View(Route.UNAWARE, twins.unaware)
BLACK_BOX = View(Route.QUERIES)


@partial(jax.jit, static_argnums=0)  # only for its cache: the answer is the result's structure
def _if_it_has_gradient(view: View, model: Classifier, clip: Array) -> tuple[()] | None:
    like, key = to_unit_range(clip), jax.random.key(0)
    forward = view.of(model, like, key)
    return () if forward and twins.has_gradient(forward, like, key) else None
