"""A model of a video's own frames: the resize, crop and sampling, and then the model of clips."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PRNGKeyArray

from sva_jax.core.pixels import rounded, straight_through
from sva_jax.engine.classifier import ApplyFn, Classifier, Traits


def source_model(
    model: Classifier,
    rows: Float[np.ndarray, "crop height"],
    columns: Float[np.ndarray, "crop width"],
    sources: Int[np.ndarray, " T"],
) -> Classifier:
    """A model that takes each sampled frame once, in order. `sources` names one for each place.

    The resize is among its params, so that videos of about one size share a compiled attack.
    """
    apply_fn = SourceModel(model.apply_fn, tuple(sources.tolist()))
    params = model.params, rows, columns
    return Classifier(apply_fn, params, class_names=model.class_names, random=model.random)


@dataclass(frozen=True)
class SourceModel:
    inner: ApplyFn
    sources: tuple[int, ...]  # static, so that the temporal cone can follow them

    def __call__(self, params: Any, frames: Array, *key: PRNGKeyArray) -> Array:
        inner_params, rows, columns = params
        exact: Any = {"precision": lax.Precision.HIGHEST}  # bfloat16 is coarser than a level
        frames = jnp.einsum("yh,bnhwc->bnywc", rows, frames, **exact)
        frames = jnp.einsum("xw,bnywc->bnyxc", columns, frames, **exact)
        clips = straight_through(frames, rounded(frames))
        if clips.shape[1] < len(self.sources):
            clips = clips[:, np.array(self.sources)]
        return self.inner(inner_params, clips, *key)

    @property
    def traits(self) -> Traits:
        return Traits.of(self.inner).behind(lambda twin: replace(self, inner=twin))
