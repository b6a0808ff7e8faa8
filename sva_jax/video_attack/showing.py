"""What the picture and the preview of one attack share."""

from collections.abc import Callable
from typing import Any

import numpy as np

PLAIN, CHOSEN, LABEL = "#b8c0c8", "#d55e00", "#0072b2"


def gain_of(record: dict[str, Any]) -> int:
    """The factor that makes the largest change black or white."""
    return max(127 // max(record["largest_change_in_levels"], 1), 1)


def magnified(clean: np.ndarray, attacked: np.ndarray, gain: int) -> np.ndarray:
    """The change, about grey."""
    return np.clip(128 + gain * (attacked.astype(int) - clean), 0, 255).astype(np.uint8)


def prediction_text(record: dict[str, Any], when: str, fitted: Callable[[str], str] = str) -> str:
    """`when` is "clean" or "adversarial"."""
    if record[f"{when}_class"] is None:
        return "no prediction"
    return f"{fitted(record[f'{when}_class'])} ({record[f'{when}_probability']:.1%})"
