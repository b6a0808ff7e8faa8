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
        "damaged_video": attacked.sampled.footage.damage is not None,
        "scores": [float(f"{score:.6g}") for score in attacked.scores],
    }


def rank_of(label: int, logits: np.ndarray) -> int | None:
    """From 1. NaN or infinity gives no ranking at all."""
    if not np.isfinite(logits).all():
        return None
    return int((logits > logits[label]).sum() + (logits[:label] == logits[label]).sum()) + 1


def margin_of(label: int, logits: np.ndarray) -> float:
    return float(logits[label] - np.delete(logits, label).max())


def _prediction(
    prefix: str, logits: np.ndarray, label: int, names: tuple[str, ...]
) -> dict[str, Any]:
    best, rank = int(logits.argmax()), rank_of(label, logits)
    facts = {"prediction": best, "class": names[best], "rank": rank}
    facts["margin"] = rank and margin_of(label, logits)
    return {f"{prefix}_{name}": fact if rank else None for name, fact in facts.items()}
