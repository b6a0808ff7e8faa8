"""The one resize: bilinear, as two matrices, so NumPy can run it and JAX can differentiate it."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from sva_jax.core.spec import ClipSpec


class Resize(NamedTuple):
    """Scales and crops an upright picture: rows @ picture @ columns.T, for each colour."""

    rows: Float[np.ndarray, "crop H"]
    columns: Float[np.ndarray, "crop W"]

    def __call__(self, picture: Any) -> Any:
        """Takes a NumPy or JAX array of shape (H, W, C)."""
        height, width, colours = picture.shape
        shorter = (self.rows @ picture.reshape(height, -1)).reshape(-1, width, colours)
        return self.columns @ shorter


@lru_cache(maxsize=16)
def plan_resize(spec: ClipSpec, height: int, width: int, pixel_aspect: float = 1) -> Resize:
    """For an upright picture whose pixels are `pixel_aspect` times as wide as they are high."""
    resized = spec.resized(height, width * pixel_aspect)
    decoded = spec.decode_size or (height, width)
    matrices = []
    for stored, middle, final in zip((height, width), decoded, resized, strict=True):
        start = round((final - spec.crop) / 2)  # as torchvision's centre crop rounds
        matrix = _bilinear(middle, final, np.arange(start, start + spec.crop), spec.antialias)
        if middle != stored:  # a decoder's scaler always antialiases
            matrix = matrix @ _bilinear(stored, middle, np.arange(middle), antialias=True)
        matrices.append(matrix.astype(np.float32))
    return Resize(*matrices)


def _bilinear(before: int, after: int, outputs: np.ndarray, antialias: bool) -> np.ndarray:
    scale = before / after
    centres = (outputs + 0.5) * scale - 0.5
    radius = max(scale, 1) if antialias else 1
    weights = np.maximum(0, 1 - np.abs(np.arange(before) - centres[:, None]) / radius)
    return weights / weights.sum(axis=1, keepdims=True)
