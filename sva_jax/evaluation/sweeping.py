"""Runs one family of settings on one batch of videos, over this host's devices."""

from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from sva_jax.core import losses
from sva_jax.core.pixels import to_unit_range
from sva_jax.core.result import Result
from sva_jax.datasets.loading import Loaded
from sva_jax.engine.api import sweep
from sva_jax.engine.classifier import Classifier
from sva_jax.engine.sharding import local_shardings
from sva_jax.evaluation.plan import Plan, Setting
from sva_jax.evaluation.sizes import Sizes, choose_sizes
from sva_jax.methods.method import Strategy
from sva_jax.methods.searches import Dense
from sva_jax.methods.stepper import Stepper
from sva_jax.runs.programs import call_cached
from sva_jax.video_attack.attacked import AttackedClip
from sva_jax.video_attack.source import Source

Attacks = dict[tuple[int, int], AttackedClip]  # by the video's position and the setting's column


class _Task(NamedTuple):
    model: str  # among the plan's `attacked`
    works: tuple[tuple[Strategy, int], ...]  # a method and N for each column
    eps: float
    top_k: int
    label: str  # for people

    @property
    def steps(self) -> bool:
        return isinstance(self.works[0][0], Stepper)


class Sweeper:
    def __init__(self, plan: Plan, on_stage: Callable[[str], None]) -> None:
        self._plan, self._on_stage = plan, on_stage
        self._compiled: set[Hashable] = set()
        self._kept: dict[tuple[_Task, int], list[AttackedClip]] = {}
        if plan.config.attacks_whole_videos:  # which differ in size, so they cannot share a batch
            self._sizes, self._run = Sizes(1, 1, 1), self._on_whole_videos
        else:
            self._sizes, self._run = choose_sizes(plan), self._on_clips
            everywhere, self._split = local_shardings()
            self._models = jax.device_put(plan.attacked, everywhere)
        self.batch_size = self._sizes.stepping

    def attack(
        self, model: str, batch: list[Loaded], columns: list[int], *, top_k: int, in_full: bool
    ) -> Attacks:
        """These settings' attacks, made on `model` in place of their own."""
        settings = [self._plan.settings[column] for column in columns]
        works = tuple(_work(setting, in_full) for setting in settings)
        methods = ", ".join(dict.fromkeys(setting.key.method for setting in settings))
        label = methods if top_k == 1 else f"{methods}, top-{top_k}"
        task = _Task(model, works, settings[0].eps, top_k, label)
        if new := [loaded for loaded in batch if (task, loaded.position) not in self._kept]:
            for loaded, attacks in zip(new, self._run(task, settings[0].model, new), strict=True):
                self._kept[task, loaded.position] = attacks
        found = {
            (loaded.position, column): attacked
            for loaded in batch
            for column, attacked in zip(columns, self._kept[task, loaded.position], strict=True)
        }
        if model not in self._plan.bare.values():  # nothing will ask for these again
            self._kept = {key: kept for key, kept in self._kept.items() if key[0] != task}
        return found

    def forget(self) -> None:
        self._kept.clear()

    def _on_clips(self, task: _Task, title: str, batch: list[Loaded]) -> list[list[AttackedClip]]:
        size = self._sizes.stepping if task.steps else self._sizes.at_once
        parts = (batch[start : start + size] for start in range(0, len(batch), size))
        return [attacks for part in parts for attacks in self._padded(task, title, part, size)]

    def _padded(
        self, task: _Task, title: str, batch: list[Loaded], size: int
    ) -> list[list[AttackedClip]]:
        """To one size, so that nothing recompiles. The devices are dealt the videos in turn."""
        order = np.arange(size).reshape(-1, jax.local_device_count()).T.ravel()
        is_needed = order < len(batch)
        padded = [batch[place] for place in order * is_needed]
        sampled = [self._plan.clip_for(title, loaded) for loaded in padded]
        clips: Any = np.stack([one.clip for one in sampled])
        if self._plan.config.pixels == "float32":
            clips = to_unit_range(clips)
        clips = jax.device_put(clips, self._split)
        results = self._sweep(task, title, self._models[task.model], clips, padded, is_needed)
        return [
            [AttackedClip(jax.tree.map(itemgetter(row), found), sampled[row]) for found in results]
            for row in np.argsort(order)[: len(batch)]
        ]

    def _on_whole_videos(
        self, task: _Task, title: str, batch: list[Loaded]
    ) -> list[list[AttackedClip]]:
        plan, (loaded,) = self._plan, batch
        source = Source(plan.attacked[task.model], plan.clip_for(title, loaded))
        goal = int(plan.labels[title][loaded.position]), plan.target(title, loaded.position)
        results = self._sweep(
            task, title, source.model, source.frames[None], batch, np.ones(1, bool)
        )
        rows = (jax.tree.map(itemgetter(0), result) for result in results)
        return [[source.attacked(row, *goal, top_k=task.top_k) for row in rows]]

    def _sweep(
        self,
        task: _Task,
        title: str,
        model: Classifier,
        clips: Any,
        batch: list[Loaded],
        is_needed: Any,
    ) -> list[Result]:
        """The batch's result under each of the task's works."""
        plan, positions = self._plan, [loaded.position for loaded in batch]
        works = [(method, min(count, clips.shape[1])) for method, count in task.works]
        targets = [plan.target(title, position) for position in positions]
        program = task._replace(eps=0), clips.shape
        attacking = f"Attacking {task.model} with {task.label}"
        is_new = program not in self._compiled
        self._on_stage(f"Compiling {task.label} for {task.model}" if is_new else attacking)
        self._compiled.add(program)
        running = call_cached(
            sweep,
            model,
            clips,
            plan.labels[title][positions],
            plan.keys(positions),
            settings=(distinct := list(dict.fromkeys(works))),
            eps=np.float32(task.eps) * is_needed,
            targets=np.array(targets) if plan.config.targeted else None,
            loss=getattr(losses, plan.config.loss),
            top_k=task.top_k,
            chunk_size=plan.config.chunk_size,
            most_lanes=self._sizes.lanes,
            needed=is_needed if len(batch) > self._sizes.at_once else None,
        )
        self._on_stage(attacking)
        results = jax.device_get(running)
        return [jax.tree.map(itemgetter(np.s_[:, distinct.index(work)]), results) for work in works]


def _work(setting: Setting, in_full: bool) -> tuple[Strategy, int]:
    method = setting.method.without_early_stop() if in_full else setting.method
    is_dense = isinstance(getattr(method, "search", None), Dense)  # then one N serves them all
    return method, 1 if is_dense else setting.num_frames
