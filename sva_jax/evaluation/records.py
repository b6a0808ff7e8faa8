"""What is written down about one clip under one setting."""

from typing import Any

import numpy as np

from sva_jax.core.pixels import LEVELS
from sva_jax.video_attack.attacked import AttackedClip


def outcome(attacked: AttackedClip, label: int, names: tuple[str, ...]) -> dict[str, Any]:
    result, change, size = attacked.result, np.abs(attacked.differences), attacked.size
    mean_square = float(np.square(change, dtype=np.float32).sum(dtype=np.float64)) / size
    return {
        "frames": attacked.frames,
        "source_frames": attacked.source_frames,
        "success": bool(result.success),
        "label": label,
        "label_class": names[label],
        **_prediction("clean", np.asarray(result.clean_logits), label, names),
        **_prediction("adversarial", np.asarray(result.logits), label, names),
        "largest_change": float(change.max(initial=0)) / LEVELS,
        "mean_change": float(change.sum()) / size / LEVELS,
        "psnr": float(10 * np.log10(LEVELS**2 / mean_square)) if mean_square else None,
        "forward_passes": int(result.forward_passes),
        "gradient_passes": int(result.gradient_passes),
        "cost": float(result.gradient_passes + result.forward_passes / 2),
        "status": int(result.status),
        "short_video": attacked.sampled.is_short,
    }


def rank_of(label: int, logits: np.ndarray) -> int:
    return _ranking(logits).index(label) + 1


def _ranking(logits: np.ndarray) -> list[int]:
    """Best first, with NaN last."""
    return np.argsort(-logits, kind="stable").tolist()


def _prediction(
    prefix: str, logits: np.ndarray, label: int, names: tuple[str, ...]
) -> dict[str, Any]:
    best = _ranking(logits)[0]
    margin = float(logits[label] - np.delete(logits, label).max())
    return {
        f"{prefix}_prediction": best,
        f"{prefix}_class": names[best],
        f"{prefix}_rank": rank_of(label, logits),
        f"{prefix}_margin": margin if np.isfinite(margin) else None,
    }
