"""What is written down about one clip under one setting."""

from typing import Any

import numpy as np

from sva_jax.core.pixels import LEVELS
from sva_jax.core.result import Route
from sva_jax.runs.outcomes import rank_of
from sva_jax.video_attack.attacked import AttackedClip


def outcome(attacked: AttackedClip, label: int, names: tuple[str, ...]) -> dict[str, Any]:
    result, change, size = attacked.result, np.abs(attacked.differences), attacked.size
    mean_square = float(np.square(change, dtype=np.float32).sum(dtype=np.float64)) / size
    return {
        **effort(attacked),
        "source_frames": attacked.source_frames,
        "success": bool(result.success),
        "label": label,
        "label_class": names[label],
        **_prediction("clean", np.asarray(result.clean_logits), label, names),
        **_prediction("adversarial", np.asarray(result.logits), label, names),
        "largest_change": float(change.max(initial=0)) / LEVELS,
        "mean_change": float(change.sum()) / size / LEVELS,
        "psnr": float(10 * np.log10(LEVELS**2 / mean_square)) if mean_square else None,
        "ssim": attacked.ssim,
        "short_video": attacked.sampled.is_short,
        "damaged_video": attacked.sampled.footage.damage is not None,
        "scores": [float(f"{score:.6g}") for score in attacked.scores],
    }


def effort(attacked: AttackedClip) -> dict[str, Any]:
    """What an attack changed and spent, and how it ended."""
    result = attacked.result
    return {
        "frames": attacked.frames,
        "status": int(result.status),
        "route": Route(int(result.route)).name.lower(),
        "forward_passes": int(result.forward_passes),
        "gradient_passes": int(result.gradient_passes),
        "queries": int(result.queries),
        "cost": float(result.gradient_passes + result.forward_passes / 2),
    }


def margin_of(label: int, logits: np.ndarray) -> float:
    return float(logits[label] - np.delete(logits, label).max())


def _prediction(
    prefix: str, logits: np.ndarray, label: int, names: tuple[str, ...]
) -> dict[str, Any]:
    best, rank = int(logits.argmax()), rank_of(label, logits)
    facts = {"prediction": best, "class": names[best], "rank": rank}
    facts["margin"] = rank and margin_of(label, logits)
    return {f"{prefix}_{name}": fact if rank else None for name, fact in facts.items()}
