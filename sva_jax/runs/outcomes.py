"""What a stored verdict says of its clip. Every count of robust clips starts here."""

from collections.abc import Collection
from math import inf
from typing import Any, NamedTuple

import numpy as np

from sva_jax.core.result import Status
from sva_jax.runs.store import Record


def rank_of(label: int, logits: Any) -> int | None:
    """From 1. NaN or infinity gives no ranking at all."""
    if not np.isfinite(logits).all():
        return None
    return int((logits > logits[label]).sum() + (logits[:label] == logits[label]).sum()) + 1


class Outcome(NamedTuple):
    """One attack on one clip, as one model judged it. Once `stacked`, each field is an array."""

    before: Any  # the label's rank, from 1; infinite if the logits are not finite
    worst: Any  # of its ranks before and after
    success: Any
    is_ok: Any  # the attack's status
    holds_top5: Any  # under the second attack, if there was one
    frames: Any  # how many were changed

    @classmethod
    def of(cls, verdict: Record, attack: Record) -> Outcome:
        """`attack` has the status and frames. For a direct attack, both are the record."""
        before, second = verdict["clean_rank"] or inf, verdict.get("top5")
        return cls(
            before,
            max(before, verdict["adversarial_rank"] or inf),
            verdict["success"],
            attack["status"] == Status.OK,
            not second or (second["status"] == Status.OK and not second["success"]),
            len(attack["frames"]),
        )

    @classmethod
    def stacked(cls, outcomes: Collection[Outcome]) -> Outcome:
        return cls(*map(np.array, zip(*outcomes, strict=True)))

    @property
    def right(self) -> Any:
        return self.before == 1

    @property
    def fooled(self) -> Any:
        return self.right & self.success

    @property
    def flagged(self) -> Any:
        """The attack failed, but may have been blind. Such a clip is neither fooled nor robust."""
        return np.logical_not(self.success | (self.is_ok & (self.worst < inf)))

    @property
    def robust(self) -> Any:
        return self.is_ok & (self.worst == 1) & np.logical_not(self.success)

    @property
    def robust_top5(self) -> Any:
        return self.is_ok & (self.worst <= 5) & self.holds_top5

    @property
    def name(self) -> str:
        if self.flagged:
            return "flagged"
        if not self.right:
            return "misclassified"
        return "fooled" if self.fooled else "survived" if self.robust else "missed the target"
