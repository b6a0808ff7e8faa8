"""How an attack's result fares after compression, and before other models."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from sva_jax.data.compression import compress
from sva_jax.data.datasets.loading import Loaded
from sva_jax.experiments.evaluation.attacking import Answer
from sva_jax.experiments.evaluation.plan import Plan
from sva_jax.experiments.evaluation.records import rank_of


class Judges:
    """For the answers of one batch. The clean clips are judged only once."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._clean: dict[tuple[str, int, int | None], np.ndarray] = {}

    def verdicts(self, answer: Answer) -> dict[str, list[dict[str, Any]]]:
        """The keys that a record gains."""
        plan, title = self._plan, self._plan.settings[answer.column].model
        others = [other for other in plan.models if other != title and plan.config.transfer]
        verdicts = {
            "compressed": [self._compressed(answer, title, crf) for crf in plan.config.crf],
            "transfer": [self._transferred(answer, title, other) for other in others],
        }
        return {kind: entries for kind, entries in verdicts.items() if entries}

    def _compressed(self, answer: Answer, title: str, crf: int) -> dict[str, Any]:
        sampled, video = answer.sampled, answer.video
        if video:
            attacked = video.read_clip(sampled.spec, crf=crf)
            clean = partial(replace(video, changes={}).read_clip, sampled.spec, crf=crf)
        else:
            attacked = compress(answer.result.adversarial, crf)
            clean = partial(compress, sampled.clip, crf)
        return {"crf": crf, **self._judge(answer.loaded, title, clean, attacked, crf)}

    def _transferred(self, answer: Answer, title: str, other: str) -> dict[str, Any]:
        sampled = self._plan.clip_for(other, answer.loaded)
        attacked: Any = answer.result.adversarial
        if answer.video is not None:
            attacked = sampled.clip_after(answer.video.changes)
        return {"model": other, **self._judge(answer.loaded, other, lambda: sampled.clip, attacked)}

    def _judge(
        self,
        loaded: Loaded,
        title: str,
        clean: Callable[[], np.ndarray],
        attacked: np.ndarray,
        crf: int | None = None,
    ) -> dict[str, Any]:
        plan, position = self._plan, loaded.position

        def logits(clip: np.ndarray) -> np.ndarray:
            key = jax.random.fold_in(plan.keys([position])[0], 2**31 - 1)  # no attack draws this
            return np.asarray(plan.models[title](clip[None], key))[0]

        if (place := (title, position, crf)) not in self._clean:
            self._clean[place] = logits(clean())
        after, label = logits(attacked), int(plan.labels[title][position])
        target, rank = plan.target(title, position), rank_of(label, after)
        return {
            "clean_rank": rank_of(label, self._clean[place]),
            "adversarial_rank": rank,
            "success": rank > 1 if target is None else rank_of(target, after) == 1,
        }
