"""What a run's folder has finished, and whether that is true of the videos that are there now."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from sva_jax.datasets.contents import agree, readable_content, stamp_of
from sva_jax.datasets.loading import load
from sva_jax.evaluation.accuracy import AccuracySoFar
from sva_jax.evaluation.config import Config
from sva_jax.evaluation.inheriting import Heritage
from sva_jax.evaluation.plan import Plan
from sva_jax.evaluation.records import margin_of
from sva_jax.runs.growing import conflicts, recorded_part, united
from sva_jax.runs.programs import classify
from sva_jax.runs.resuming import another_run
from sva_jax.runs.store import (
    MANIFEST,
    Record,
    SettingKey,
    read_entries,
    read_manifest,
    stored_records,
)
from sva_jax.wording import first_few

_MOST_READ_AGAIN = 500
_MOST_CLASSIFIED_AGAIN = 8
_ROUNDING = 1e-2  # of the largest logit: another CPU may decode a video a level differently


class Finished:
    """Of the plan's videos and settings. The folder may hold others too."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self._folder, self._plan = folder, plan
        self.recorded = np.zeros((len(plan.videos), len(plan.settings)), bool)
        self.done = self.recorded.copy()  # recorded, and judged by every model that is to judge
        self.accuracy, self.heritage = AccuracySoFar(), Heritage(plan)
        self._contents: dict[int, str] = {}
        self._relabelled: set[str] = set()
        self._margins: dict[tuple[int, str], float] = {}  # of records that have no content

    def add(self, record: Record) -> None:
        self.accuracy.add(record)
        self.heritage.add(record)

    def grown(self, asked: Record) -> Record:
        """The folder's manifest with this added. Refuses records that would not belong in it."""
        folder, earlier = self._folder, read_manifest(self._folder)
        defaults = Config.defaults(asked["experiment"]) | {"whole_video": False}
        settings, videos = self._read(earlier)
        earlier = recorded_part(earlier, settings, videos)
        if different := conflicts(earlier["experiment"], asked["experiment"], defaults):
            is_a_model = any(name.startswith("models") for name in different)
            hint = "; a model that is new needs a title of its own" * is_a_model
            raise another_run(folder, f"other {', '.join(different)} (see its {MANIFEST}{hint})")
        if strangers := sorted(videos - self._plan.listed):
            raise another_run(
                folder, f"other videos, which this dataset lacks: {first_few(strangers)}"
            )
        if self._relabelled:
            raise another_run(folder, f"other labels for {first_few(sorted(self._relabelled))}")
        if changed := [self._plan.videos[position].name for position in self._changed()]:
            raise another_run(folder, f"other videos by these names: {first_few(changed)}")
        if name := next(self._answered_otherwise(), None):
            cause = f"other videos or models, since {name} is classified differently now"
            raise another_run(folder, cause)
        return united(earlier, asked)

    def _read(self, manifest: Record) -> tuple[set[SettingKey], set[str]]:
        """Gives all the settings and videos that have a record."""
        plan, settings, videos = self._plan, set(), set()
        rows = {video.name: row for row, video in enumerate(plan.videos)}
        columns = {setting.key: column for column, setting in enumerate(plan.settings)}
        for record in stored_records(self._folder, manifest):
            settings.add(key := SettingKey.of(record))
            videos.add(video := record["video"])
            self.add(record)
            if (row := rows.get(video)) is None:
                continue
            if key.model in plan.labels and record["label"] != plan.labels[key.model][row]:
                self._relabelled.add(video)
            if "content" in record:
                self._contents[row] = record["content"]
            elif record["clean_margin"] is not None:
                self._margins[row, key.model] = record["clean_margin"]
            if key in columns:
                judges = {verdict["model"] for verdict in record.get("transfer", ())}
                self.recorded[row, columns[key]] = True
                self.done[row, columns[key]] |= judges.issuperset(plan.judges_of(key.model))
            if self.done[row].all():
                self.heritage.forget(video)
        return settings, videos

    def _changed(self) -> Iterator[int]:
        """Only a file that has been written or copied since is read, and not too many of those."""
        stamps = {(e["video"], e["touched"]) for e in read_entries(self._folder, "videos")}
        touched = {}
        for position, content in self._contents.items():
            video = self._plan.videos[position]
            if video.exists:
                start, time = stamp_of(video)
                if not agree(start, content):
                    yield position
                elif (video.name, time) not in stamps:
                    touched[position] = time
        latest_first, half = sorted(touched, key=touched.__getitem__)[::-1], _MOST_READ_AGAIN // 2
        others = np.random.default_rng(len(touched)).permutation(latest_first[half:]).tolist()
        for position in latest_first[:half] + others[:half]:
            if not agree(readable_content(self._plan.videos[position]), self._contents[position]):
                yield position

    def _answered_otherwise(self) -> Iterator[str]:
        """Records of format 1 say nothing of content or behaviour, so some are tried again."""
        plan, positions = self._plan, list(dict.fromkeys(place for place, _ in self._margins))
        present = (position for position in positions if plan.videos[position].exists)
        tried = list(itertools.islice(present, _MOST_CLASSIFIED_AGAIN))
        for loaded in load(plan.videos, tried, plan.specs, prefetch=2) if tried else ():
            for title, model in plan.models.items():
                stored = self._margins.get((loaded.position, title))
                if stored is None or loaded.fault or model.random:
                    continue
                logits = classify(model, plan.clip_for(title, loaded).clip)
                margin = margin_of(plan.labels[title][loaded.position], logits)
                if not abs(margin - stored) <= _ROUNDING * np.abs(logits).max():
                    yield plan.videos[loaded.position].name
