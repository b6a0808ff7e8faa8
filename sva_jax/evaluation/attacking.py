"""Runs the grid on one batch of clips, over this host's devices."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from sva_jax.core import losses
from sva_jax.core.pixels import to_unit_range
from sva_jax.core.result import Result
from sva_jax.datasets.loading import Loaded
from sva_jax.engine.api import sweep
from sva_jax.engine.chunks import choose_chunks
from sva_jax.engine.classifier import Classifier
from sva_jax.engine.families import family
from sva_jax.engine.sharding import local_shardings
from sva_jax.evaluation.plan import Plan, Setting
from sva_jax.methods.method import Strategy
from sva_jax.methods.searches import Dense
from sva_jax.runs.programs import call_cached
from sva_jax.video_attack.attacked import AttackedClip
from sva_jax.video_attack.source import Source

_MOST_CLIPS_A_DEVICE = 32


class Answer(NamedTuple):
    loaded: Loaded
    column: int  # of the setting
    attacked: AttackedClip


class Attacker:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        if plan.config.attacks_whole_videos:  # which differ in size, so they cannot share a batch
            self.batch_size, self._run = 1, self._on_whole_video
        else:
            fitting = min(
                choose_chunks((_MOST_CLIPS_A_DEVICE, *spec.shape), None).clips
                for spec in plan.specs
            )
            per_device = plan.config.batch_size or min(fitting, _MOST_CLIPS_A_DEVICE)
            self.batch_size, self._run = per_device * jax.local_device_count(), self._on_clips
            everywhere, self._split = local_shardings()
            self._models = jax.device_put(plan.models, everywhere)
        families: dict[Hashable, list[int]] = defaultdict(list)
        for column, (model, method, count, eps) in enumerate(plan.settings):
            families[model, family(method, count), eps].append(column)
        self._families = list(families.values())

    def answers(self, batch: list[Loaded], done: np.ndarray) -> Iterator[list[Answer]]:
        """For each family of settings in turn, the answers that are not `done` yet."""
        for columns in self._families:
            if pending := [loaded for loaded in batch if not done[loaded.position, columns].all()]:
                answers = self._run(self.plan.settings[columns[0]].model, pending, columns)
                yield [one for one in answers if not done[one.loaded.position, one.column]]

    def _on_clips(self, title: str, batch: list[Loaded], columns: list[int]) -> Iterator[Answer]:
        padded = [*batch, *batch[:1] * (self.batch_size - len(batch))]  # so nothing recompiles
        clips: Any = np.stack([self.plan.clip_for(title, loaded).clip for loaded in padded])
        if self.plan.config.pixels == "float32":
            clips = to_unit_range(clips)
        results = self._sweep(
            self._models[title], jax.device_put(clips, self._split), padded, columns
        )
        for row, loaded in enumerate(batch):
            for column, result in zip(columns, results, strict=True):
                own = jax.tree.map(itemgetter(row), result)
                yield Answer(loaded, column, AttackedClip(own, self.plan.clip_for(title, loaded)))

    def _on_whole_video(
        self, title: str, batch: list[Loaded], columns: list[int]
    ) -> Iterator[Answer]:
        plan, (loaded,) = self.plan, batch
        source = Source(plan.models[title], plan.clip_for(title, loaded))
        goal = int(plan.labels[title][loaded.position]), plan.target(title, loaded.position)
        results = self._sweep(source.model, source.frames[None], batch, columns)
        for column, result in zip(columns, results, strict=True):
            yield Answer(
                loaded, column, source.attacked(jax.tree.map(itemgetter(0), result), *goal)
            )

    def _sweep(
        self, model: Classifier, clips: Any, batch: list[Loaded], columns: list[int]
    ) -> list[Result]:
        """The batch's result under each of these settings."""
        plan, (title, _, _, eps) = self.plan, self.plan.settings[columns[0]]
        positions = [loaded.position for loaded in batch]
        works = [self._work(plan.settings[column], clips.shape[1]) for column in columns]
        targets = [plan.target(title, position) for position in positions]
        results = call_cached(
            sweep,
            model,
            clips,
            plan.labels[title][positions],
            plan.keys(positions),
            settings=(distinct := list(dict.fromkeys(works))),
            eps=np.float32(eps),
            targets=np.array(targets) if plan.config.targeted else None,
            loss=getattr(losses, plan.config.loss),
        )
        results = jax.device_get(results)
        return [jax.tree.map(itemgetter(np.s_[:, distinct.index(work)]), results) for work in works]

    def _work(self, setting: Setting, length: int) -> tuple[Strategy, int]:
        method = (
            setting.method.without_early_stop()
            if self.plan.config.looks_past_top_1
            else setting.method
        )
        is_dense = isinstance(getattr(method, "search", None), Dense)  # then one N serves them all
        return method, 1 if is_dense else min(setting.num_frames, length)
