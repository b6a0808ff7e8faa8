"""What is written down about one clip under one setting."""

from typing import Any

import numpy as np

from sva_jax.core.pixels import LEVELS, to_unit_range
from sva_jax.core.result import Result
from sva_jax.data.sampling import SampledClip


def outcome(
    result: Result, sampled: SampledClip, label: int, names: tuple[str, ...]
) -> dict[str, Any]:
    """`result` is that of one clip, in NumPy."""
    frames = np.asarray(result.frames)[result.frames >= 0]
    clean, attacked = sampled.clip[result.mask], result.adversarial[result.mask].astype(np.float64)
    if result.adversarial.dtype != np.uint8:
        clean, attacked = to_unit_range(clean) * np.float64(LEVELS), attacked * LEVELS
    change = np.abs(attacked - clean)  # in levels
    mean_square = float(np.square(change).sum()) / sampled.clip.size
    return {
        "frames": frames.tolist(),
        "source_frames": sampled.source_frames[frames].tolist(),
        "success": bool(result.success),
        "label": label,
        "label_class": names[label],
        **_prediction("clean", np.asarray(result.clean_logits), label, names),
        **_prediction("adversarial", np.asarray(result.logits), label, names),
        "largest_change": float(change.max(initial=0)) / LEVELS,
        "mean_change": float(change.sum()) / sampled.clip.size / LEVELS,
        "psnr": float(10 * np.log10(LEVELS**2 / mean_square)) if mean_square else None,
        "forward_passes": int(result.forward_passes),
        "gradient_passes": int(result.gradient_passes),
        "cost": float(result.gradient_passes + result.forward_passes / 2),
        "status": int(result.status),
        "short_video": sampled.is_short,
    }


def rank_of(label: int, logits: np.ndarray) -> int:
    return np.argsort(-logits, kind="stable").tolist().index(label) + 1


def _prediction(
    prefix: str, logits: np.ndarray, label: int, names: tuple[str, ...]
) -> dict[str, Any]:
    best = int(np.argsort(-logits, kind="stable")[0])
    margin = float(logits[label] - np.delete(logits, label).max())
    return {
        f"{prefix}_prediction": best,
        f"{prefix}_class": names[best],
        f"{prefix}_rank": rank_of(label, logits),
        f"{prefix}_margin": margin if np.isfinite(margin) else None,
    }
