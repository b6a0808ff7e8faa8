"""Counts records, one line at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from sva_jax.runs.outcomes import Outcome
from sva_jax.runs.scores import score_name
from sva_jax.runs.store import Record, SettingKey

MEASURES = ("mean_change", "psnr", "ssim", "cost", "queries")


class Victim(NamedTuple):
    """A model as it judges: by itself, or after H.264."""

    model: str
    crf: int | None = None

    def __str__(self) -> str:
        return self.model if self.crf is None else f"{self.model} after H.264, CRF {self.crf}"


class Trial(NamedTuple):
    """One setting's attacks, and who judged them."""

    victim: Victim
    kind: Literal["direct", "unaware", "transfer"]  # a direct attack knew the whole victim
    setting: SettingKey


@dataclass
class Tally:
    """The outcomes of one `Trial`."""

    method: dict[str, Any]  # as `to_dict` gives it
    length: int  # of the attacked model's clip
    has_top5: bool  # otherwise attacks stopped at top-1, and their top-5 would mislead
    outcomes: dict[int, Outcome] = field(default_factory=dict)  # by the video's number
    routes: Counter[str] = field(default_factory=Counter)
    positions: Counter[int] = field(default_factory=Counter)
    largest_change: float = 0
    inherits: bool = False  # whether any attack was made within a smaller budget
    _values: dict[tuple[str, bool], list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, video: int, verdict: Record, attack: Record) -> None:
        self.outcomes[video] = outcome = Outcome.of(verdict, attack)
        if route := attack.get("route"):
            self.routes[route] += 1
        self.inherits |= "inherited" in attack
        self.positions.update(attack["frames"])
        self.largest_change = max(self.largest_change, attack.get("largest_change", 0))
        for name in MEASURES:
            if (value := attack.get(name)) is not None:
                self._values[name, outcome.fooled].append(value)

    def mean(self, name: str, *, only_fooled: bool = False) -> float | None:
        """Of one of `MEASURES`, over the records that have it."""
        values = self._values[name, True] + ([] if only_fooled else self._values[name, False])
        return sum(values) / len(values) if values else None

    @property
    def is_fewest(self) -> bool:
        return self.method["kind"] == "Fewest"

    @property
    def is_auto(self) -> bool:
        return self.method.get("method", self.method)["kind"] == "Auto"

    @property
    def is_dense(self) -> bool:
        return self.method.get("search", {}).get("kind") == "Dense"

    @cached_property
    def videos(self) -> np.ndarray:
        return np.array(list(self.outcomes))

    @cached_property
    def stacked(self) -> Outcome:
        return Outcome.stacked(self.outcomes.values())

    @cached_property
    def counts(self) -> dict[str, int]:
        outcomes = self.stacked
        facts = {
            "clean_top1": outcomes.right,
            "clean_top5": outcomes.before <= 5,
            "attacked_top1": outcomes.robust,
            "attacked_top5": outcomes.robust_top5,
            "flagged": outcomes.flagged,
            "fooled": outcomes.fooled,
            "decided": outcomes.right & ~outcomes.flagged,
        }
        return {"clips": len(self.outcomes)} | {name: int(f.sum()) for name, f in facts.items()}


def verdicts_in(
    record: Record, titles: Mapping[str, str]
) -> Iterator[tuple[Trial, Record, Record]]:
    """Each verdict, with its trial and its attack. `titles` has the models' names in the report."""
    key = SettingKey(titles[record["model"]], record["method"], record["num_frames"], record["eps"])
    yield Trial(Victim(key.model), "direct", key), record, record
    if unaware := record.get("unaware"):
        yield Trial(Victim(key.model), "unaware", key), unaware, unaware
    for verdict in record.get("compressed", ()):
        victim = Victim(key.model, verdict["crf"])
        if aware := verdict.get("aware"):
            yield Trial(victim, "direct", key), aware, aware
        yield Trial(victim, "unaware", key), verdict, record
    for verdict in record.get("transfer", ()):
        yield Trial(Victim(titles[verdict["model"]]), "transfer", key), verdict, record


class ScoreProfiles:
    """For each score and model, the clips' frame scores. A video counts once."""

    def __init__(self) -> None:
        self._scores: dict[tuple[str, str], dict[int, np.ndarray]] = defaultdict(dict)

    def add(self, video: int, model: str, method: dict[str, Any], record: Record) -> None:
        if any(scores := record.get("scores", ())):
            known = self._scores[score_name(method, record.get("route")), model]
            if video not in known:
                known[video] = np.array(scores)

    def relative(self) -> dict[tuple[str, str], np.ndarray]:
        """(clips, T) arrays in which each clip's mean is 1, so that no clip outweighs another."""
        profiles = {}
        for (name, model), by_video in self._scores.items():
            scores = np.stack(list(by_video.values()))
            if name == "FRI" or scores.min() < 0:  # a loss has no zero of its own
                scores = scores - scores.min(axis=1, keepdims=True)
            if (means := scores.mean(axis=1)).any():
                profiles[name, model] = scores[means > 0] / means[means > 0, None]
        return profiles
