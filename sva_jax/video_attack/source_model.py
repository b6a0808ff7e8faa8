"""A model of a video's own frames: the sampling, resize and crop, and then the model of clips."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int, PRNGKeyArray

from sva_jax.core.pixels import rounded, straight_through, with_frames
from sva_jax.core.shapes import Clip, Editor, Forward, Logits
from sva_jax.engine.wrapper import Wrapper


class Sampling(NamedTuple):
    """These are arrays, so that videos of about the same size share one compiled attack."""

    rows: Float[Array, "crop height"]
    columns: Float[Array, "crop width"]
    sources: Int[Array, " T"]  # for each frame of the clip, the source frame
    places: Int[Array, "source repeats"]  # and the reverse, padded with -1

    def resize(self, frames: Float[Array, "N height width C"]) -> Float[Array, "N crop crop C"]:
        exact: Any = {"precision": lax.Precision.HIGHEST}  # bfloat16 is coarser than a level
        frames = jnp.einsum("yh,nhwc->nywc", self.rows, frames, **exact)
        frames = jnp.einsum("xw,nywc->nyxc", self.columns, frames, **exact)
        return straight_through(frames, rounded(frames))

    def clip(self, frames: Array) -> Clip:
        resized = self.resize(frames)
        return resized if len(frames) == len(self.sources) else resized[self.sources]


@dataclass(frozen=True)
class SourceModel(Wrapper):
    """Takes each sampled frame once, in order. Its params are (the inner model's, a `Sampling`)."""

    gives_logits = True  # the inner model is checked by itself

    def __call__(self, params: Any, frames: Array, key: PRNGKeyArray | None = None) -> Array:
        model, sampling = self.inner_model(params[0]), params[1]
        return jax.vmap(lambda own: model.forward(sampling.clip(own), key))(frames)  # type: ignore[arg-type]

    def prepare(self, params: Any, like: Clip) -> Forward:
        sampling = params[1]
        forward = self.inner_model(params[0]).prepare(sampling.clip(like))
        return lambda frames, key: forward(sampling.clip(frames), key)

    def prepare_edits(self, params: Any, like: Clip, count: int) -> Editor | None:
        """Resizes only the edited frames, and keeps any shortcut of the inner model's."""
        if self.inner_is_random:
            return None
        model, sampling = self.inner_model(params[0]), params[1]
        repeats, clip_like = sampling.places.shape[1], sampling.clip(like)
        editor = model.prepare_edits(clip_like, count * repeats)
        editor = editor or _without_shortcut(model.prepare(clip_like))

        def source_editor(source: Clip) -> Callable[[Array, Array], Logits]:
            edited = editor(sampling.clip(source))

            def logits(frames: Array, pixels: Array) -> Logits:
                places = jnp.where(frames[:, None] >= 0, sampling.places[frames], -1)
                return edited(places.ravel(), sampling.resize(pixels).repeat(repeats, axis=0))

            return logits

        return source_editor


def _without_shortcut(forward: Forward) -> Editor:
    unused_key = jax.random.key(0)
    return lambda clip: lambda frames, new: forward(with_frames(clip, frames, new), unused_key)
