"""Runs the grid on one batch of clips, over this host's devices."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from sva_jax.core import losses
from sva_jax.core.api import sweep
from sva_jax.core.chunks import choose_chunks
from sva_jax.core.method import Strategy
from sva_jax.core.pixels import to_unit_range
from sva_jax.core.result import Result
from sva_jax.core.searches import Dense
from sva_jax.core.sharing import family
from sva_jax.data.datasets.loading import Loaded, seeded_bytes
from sva_jax.data.sampling import SampledClip
from sva_jax.experiments.evaluation.plan import Plan, Setting

_MOST_CLIPS_A_DEVICE = 32


class Answer(NamedTuple):
    position: int  # of the video
    column: int  # of the setting
    sampled: SampledClip
    result: Result  # of one clip, in NumPy


class Attacker:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.specs = list(dict.fromkeys(model.spec for model in plan.models.values() if model.spec))
        devices = jax.local_devices()
        fitting = min(
            choose_chunks((_MOST_CLIPS_A_DEVICE, *s.shape), None).clips for s in self.specs
        )
        self.batch_size = len(devices) * (
            plan.config.batch_size or min(fitting, _MOST_CLIPS_A_DEVICE)
        )

        mesh = Mesh(np.array(devices), ("clips",), axis_types=(AxisType.Auto,))
        self._split = NamedSharding(mesh, PartitionSpec("clips"))
        self._models = jax.device_put(plan.models, NamedSharding(mesh, PartitionSpec()))
        families: dict[Hashable, list[int]] = defaultdict(list)
        for column, setting in enumerate(plan.settings):
            families[setting.model, family(setting.method, setting.num_frames), setting.eps].append(
                column
            )
        self._families = list(families.values())

    def answers(self, batch: list[Loaded], done: np.ndarray) -> Iterator[list[Answer]]:
        """For each family of settings in turn, the answers that are not `done` yet."""
        for columns in self._families:
            if pending := [loaded for loaded in batch if not done[loaded.position, columns].all()]:
                answers = self._run(pending, columns)
                yield [answer for answer in answers if not done[answer.position, answer.column]]

    def _run(self, batch: list[Loaded], columns: list[int]) -> Iterator[Answer]:
        plan, settings = self.plan, [self.plan.settings[column] for column in columns]
        title, model = settings[0].model, self._models[settings[0].model]
        spec = self.specs.index(model.spec)
        padded = [*batch, *batch[:1] * (self.batch_size - len(batch))]  # so nothing recompiles
        positions = [loaded.position for loaded in padded]
        clips = np.stack([loaded.clips[spec].clip for loaded in padded])
        keys = _keys(plan.config.seed, [plan.videos[position].name for position in positions])
        targets = [plan.target(title, position) for position in positions]

        work = list(dict.fromkeys(map(self._work, settings)))
        options = {
            "settings": work,
            "eps": settings[0].eps,
            "targets": np.array(targets) if plan.config.targeted else None,
            "loss": getattr(losses, plan.config.loss),
        }
        if plan.config.pixels == "float32":
            clips = to_unit_range(clips)
        clips, keys = jax.device_put((clips, keys), self._split)
        results = jax.device_get(
            sweep(model, clips, plan.labels[title][positions], keys, **options)
        )
        for row, loaded in enumerate(batch):
            for column, setting in zip(columns, settings, strict=True):
                result = jax.tree.map(itemgetter((row, work.index(self._work(setting)))), results)
                yield Answer(loaded.position, column, loaded.clips[spec], result)

    def _work(self, setting: Setting) -> tuple[Strategy, int]:
        method = setting.method.in_full() if self.plan.config.looks_past_top_1 else setting.method
        # A dense attack ignores N, so one serves them all.
        return method, 1 if isinstance(
            getattr(method, "search", None), Dense
        ) else setting.num_frames


def _keys(seed: int, names: list[str]) -> jax.Array:
    """Each video's key depends on its name, and so not on the batch, the order or the host."""
    words = np.array([np.frombuffer(seeded_bytes(seed, name)[:8], "<u4") for name in names])
    return jax.random.wrap_key_data(jax.device_put(words), impl="threefry2x32")
