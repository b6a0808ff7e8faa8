"""One model, the clips of a dataset that it classifies correctly, and the attacks' budgets."""

import dataclasses
import itertools
from typing import Any

import jax
import numpy as np

import sva_jax as sva
from sva_jax.evaluation.config import Config
from sva_jax.evaluation.plan import make_plan


@dataclasses.dataclass(frozen=True)
class Arena:
    name: str
    model: sva.Classifier
    clips: np.ndarray
    labels: np.ndarray
    budgets: list[tuple[int, int]]  # N, and eps in levels

    @classmethod
    def of(
        cls, config: Config, most: int | None, step: int, budgets: list[tuple[int, int]]
    ) -> Arena:
        """From every `step`th video, counted back from the dataset's last."""
        plan = make_plan(config, {}, {})
        ((name, model),) = plan.models.items()
        videos = zip(plan.videos[::-step], plan.labels[name][::-step], strict=True)
        sampled = ((video.sample([model.spec])[0].clip, label) for video, label in videos)
        right = ((clip, label) for clip, label in sampled if model(clip[None]).argmax() == label)
        clips, labels = map(np.stack, zip(*itertools.islice(right, most), strict=True))
        return cls(name, model, clips, labels, budgets)

    @property
    def title(self) -> str:
        return (
            f"{self.name}, {len(self.clips)} clips of {' x '.join(map(str, self.clips.shape[1:4]))}"
        )

    def attack(self, budget: tuple[int, int], **options: Any) -> sva.Result:
        options |= {"num_frames": budget[0], "eps": budget[1] / 255}
        inputs = self.model, self.clips, self.labels, jax.random.key(0)
        return jax.device_get(sva.search_and_attack(*inputs, **options))

    def behind(self, defence: sva.Defence) -> Arena:
        """With the clips that the defended model has right too."""
        defended = dataclasses.replace(self, model=sva.defend(self.model, defence))
        is_right = ~defended.fools(self.clips)
        return dataclasses.replace(
            defended, clips=self.clips[is_right], labels=self.labels[is_right]
        )

    def fools(self, clips: np.ndarray) -> np.ndarray:
        """On draws that no attack or verdict has seen."""
        logits = self.model.judge(clips, jax.random.key(1), self.labels)
        return np.asarray(logits).argmax(axis=-1) != self.labels
