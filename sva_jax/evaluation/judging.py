"""How an attack's result fares after compression, and before other models."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from sva_jax.core.verdict import decide
from sva_jax.datasets.loading import Loaded
from sva_jax.evaluation.attacking import Answer
from sva_jax.evaluation.plan import Plan
from sva_jax.evaluation.records import rank_of
from sva_jax.runs.programs import classify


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
            "transfer": [self._transferred(answer, other) for other in others],
        }
        return {kind: entries for kind, entries in verdicts.items() if entries}

    def _compressed(self, answer: Answer, title: str, crf: int) -> dict[str, Any]:
        clean = partial(answer.attacked.undone().after_h264, crf)
        attacked = answer.attacked.after_h264(crf)
        return {"crf": crf, **self._judge(answer.loaded, title, clean, attacked, crf)}

    def _transferred(self, answer: Answer, other: str) -> dict[str, Any]:
        sampled = self._plan.clip_for(other, answer.loaded)
        attacked = answer.attacked.in_place_of(sampled)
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
            return classify(plan.models[title], clip, key)

        if (place := (title, position, crf)) not in self._clean:
            self._clean[place] = logits(clean())
        after, label = logits(attacked), int(plan.labels[title][position])
        before, target = self._clean[place], plan.target(title, position)
        return {
            "clean_rank": rank_of(label, before),
            "adversarial_rank": rank_of(label, after),
            "success": bool(decide(before, after, label, target).success),
        }
