"""How alike two frames look."""

import numpy as np

from sva_jax.core.pixels import LEVELS

_WINDOW = 11


def ssim(first: np.ndarray, second: np.ndarray) -> float:
    """Of two (H, W, C) frames in levels, as Wang et al. (2004) define it, averaged over colours."""
    from skimage.metrics import structural_similarity  # loads slowly

    if np.array_equal(first, second):
        return 1.0
    side = min(first.shape[:2])
    return float(
        structural_similarity(
            first.astype(np.float64),  # in float32, the variances' rounding exceeds a faint change
            second.astype(np.float64),
            win_size=min(_WINDOW, side - 1 + side % 2),  # which must be odd, and fit
            data_range=LEVELS,
            channel_axis=-1,
            gaussian_weights=True,
            use_sample_covariance=False,
        )
    )
