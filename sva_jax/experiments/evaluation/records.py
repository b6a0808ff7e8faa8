"""What is written down about one clip under one setting."""

from typing import Any

import numpy as np

from sva_jax.core.pixels import LEVELS, to_unit_range
from sva_jax.experiments.evaluation.attacking import Answer


def outcome(answer: Answer, label: int, names: tuple[str, ...]) -> dict[str, Any]:
    result, sampled = answer.result, answer.sampled
    frames = np.asarray(result.frames)[result.frames >= 0]
    change, size = _change(answer)
    mean_square = float(np.square(change, dtype=np.float32).sum(dtype=np.float64)) / size
    return {
        "frames": frames.tolist(),
        "source_frames": sampled.source_frames[frames].tolist(),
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
        "short_video": sampled.is_short,
    }


def _change(answer: Answer) -> tuple[np.ndarray, int]:
    """The sizes of the changes in levels, and how many values the sampled frames have."""
    result, sampled = answer.result, answer.sampled
    if answer.video:
        pictures = (sampled.pictures or {}).values()
        return np.abs(answer.video.differences), sum(one.pixels.size for one in pictures)
    clean, attacked = sampled.clip[result.mask], result.adversarial[result.mask].astype(np.float64)
    if result.adversarial.dtype != np.uint8:
        clean, attacked = to_unit_range(clean) * np.float64(LEVELS), attacked * LEVELS
    return np.abs(attacked - clean), sampled.clip.size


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
