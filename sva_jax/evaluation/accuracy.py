"""Accuracy while a run is under way."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from sva_jax.runs.outcomes import Outcome
from sva_jax.runs.store import Record


class Accuracy(NamedTuple):
    """One model's clips so far. A robust one has survived every attack on it, at any N and eps."""

    clips: int
    right: int
    robust: int


class AccuracySoFar:
    def __init__(self) -> None:
        self._seen: dict[str, set[str]] = defaultdict(set)
        self._wrong: dict[str, set[str]] = defaultdict(set)
        self._lost: dict[str, set[str]] = defaultdict(set)
        self._transferred: dict[str, set[str]] = defaultdict(set)  # onto clips not yet seen

    def add(self, record: Record) -> None:
        title, video, outcome = record["model"], record["video"], Outcome.of(record, record)
        unaware = record.get("unaware")
        self._seen[title].add(video)
        if not outcome.right:
            self._wrong[title].add(video)
        is_lost = not outcome.robust or video in self._transferred[title]
        if is_lost or (unaware and not Outcome.of(unaware, unaware).robust):
            self._lost[title].add(video)
        for verdict in record.get("transfer", ()):
            if Outcome.of(verdict, record).fooled:
                is_seen = video in self._seen[verdict["model"]]
                (self._lost if is_seen else self._transferred)[verdict["model"]].add(video)

    def of(self, titles: Iterable[str]) -> dict[str, Accuracy]:
        return {
            title: Accuracy(clips, clips - len(self._wrong[title]), clips - len(self._lost[title]))
            for title in titles
            if (clips := len(self._seen[title]))
        }
