"""The one resize: bilinear, as weighted sums, so NumPy can run it and JAX can differentiate it."""

from functools import lru_cache, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sva_jax.core.spec import ClipSpec


class Taps(NamedTuple):
    """A resampling of the first axis: each output is a weighted sum of a few inputs."""

    sources: Int[np.ndarray, "tap output"]
    weights: Float[np.ndarray, "tap output 1 1"]

    @classmethod
    def of(cls, matrix: Float[np.ndarray, "output input"]) -> Taps:
        sources = np.argsort(matrix == 0, kind="stable")[
            :, : np.count_nonzero(matrix, axis=1).max()
        ]
        weights = np.take_along_axis(matrix, sources, axis=1).astype(np.float32)
        return cls(sources.T, weights.T[..., None, None])

    def __call__(self, picture: Any) -> Any:
        # Not a matrix product: its threads would compete with the model's for the cores.
        return reduce(
            add, (picture[sources] * weights for sources, weights in zip(*self, strict=True))
        )


class Resize(NamedTuple):
    """Scales and crops an upright picture."""

    rows: Taps
    columns: Taps

    def __call__(self, picture: Any) -> Any:
        """Takes a NumPy or JAX array of shape (H, W, C), and gives floats."""
        return self.columns(self.rows(picture).swapaxes(0, 1)).swapaxes(0, 1)


@lru_cache(maxsize=16)
def plan_resize(spec: ClipSpec, height: int, width: int, pixel_aspect: float = 1) -> Resize:
    """For an upright picture whose pixels are `pixel_aspect` times as wide as they are high."""
    resized = spec.resized(height, width * pixel_aspect)
    decoded = spec.decode_size or (height, width)
    axes = []
    sides = zip((height, width), decoded, resized, spec.crop_corner(resized), strict=True)
    for stored, middle, final, start in sides:
        matrix = _bilinear(middle, final, np.arange(start, start + spec.crop), spec.antialias)
        if middle != stored:  # a decoder's scaler always antialiases
            matrix = matrix @ _bilinear(stored, middle, np.arange(middle), antialias=True)
        axes.append(Taps.of(matrix))
    return Resize(*axes)


def _bilinear(before: int, after: int, outputs: np.ndarray, antialias: bool) -> np.ndarray:
    scale = before / after
    centres = (outputs + 0.5) * scale - 0.5
    radius = max(scale, 1) if antialias else 1
    weights = np.maximum(0, 1 - np.abs(np.arange(before) - centres[:, None]) / radius)
    return weights / weights.sum(axis=1, keepdims=True)
