"""H.264 on a whole video, as a defence of its sampled frames."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from sva_jax.core.pixels import from_unit_range, straight_through, to_unit_range
from sva_jax.engine.classifier import ApplyFn, Classifier, Traits
from sva_jax.video.compression import H264

RoundTrip = Callable[[np.ndarray], np.ndarray]  # of uint8 frames

# A program finds its video by a number among its params, so that videos can share one program.
_round_trips: WeakValueDictionary[int, RoundTrip] = WeakValueDictionary()
_numbers = itertools.count()


def behind_codec(model: Classifier, round_trip: RoundTrip) -> Classifier:
    """The model of what `round_trip` makes of the frames. The caller keeps that function alive."""
    _round_trips[number := next(_numbers)] = round_trip
    return replace(
        model, apply_fn=_BehindCodec(model.apply_fn), params=(model.params, np.int32(number))
    )


@dataclass(frozen=True)
class _BehindCodec:
    inner: ApplyFn
    is_smooth: bool = False
    calls_host: ClassVar[bool] = True

    def __call__(self, params: Any, frames: Array, *key: PRNGKeyArray) -> Array:
        inner_params, number = params
        seen = jax.vmap(H264().smooth)(frames)
        if not self.is_smooth:
            levels = from_unit_range(lax.stop_gradient(frames), np.uint8)
            like = jax.ShapeDtypeStruct(levels.shape, levels.dtype)
            levels = jax.pure_callback(_on_host, like, number, levels, vmap_method="sequential")
            seen = straight_through(seen, to_unit_range(levels))
        return self.inner(inner_params, seen, *key)

    @property
    def traits(self) -> Traits:
        inner = Traits.of(self.inner)
        traits = inner.behind(lambda stand_in: replace(self, inner=stand_in))
        smooth = _BehindCodec(inner.smooth or self.inner, is_smooth=True)
        return traits._replace(is_bridged=True, smooth=smooth)


def _on_host(number: Any, videos: Any) -> np.ndarray:
    return np.stack([_round_trips[int(number)](frames) for frames in np.asarray(videos)])
