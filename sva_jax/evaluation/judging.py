"""How an attack's result fares behind a defence, after compression, and before other models."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from sva_jax.core.verdict import decide
from sva_jax.datasets.loading import Loaded
from sva_jax.evaluation.attacking import Answer
from sva_jax.evaluation.plan import Plan
from sva_jax.evaluation.records import effort
from sva_jax.runs.outcomes import rank_of
from sva_jax.runs.rulings import ruling
from sva_jax.video_attack.attacked import AttackedClip


class Judges:
    """For the answers of one batch. The clean clips are judged only once."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._clean: dict[tuple[str, int, int | None], Any] = {}

    def verdicts(self, answer: Answer) -> dict[str, Any]:
        """The keys that a record gains."""
        plan, title = self._plan, self._plan.settings[answer.column].model
        verdicts = {
            "top5": answer.top5 and self._top5(answer.loaded, title, answer.top5),
            "unaware": answer.unaware and self._unaware(answer.loaded, title, answer.unaware),
            "compressed": [self._compressed(answer, title, crf) for crf in answer.aware],
            "transfer": [self._transferred(answer, other) for other in plan.judges_of(title)],
        }
        return {kind: entries for kind, entries in verdicts.items() if entries}

    def _top5(self, loaded: Loaded, title: str, attacked: AttackedClip) -> dict[str, Any]:
        label, result = int(self._plan.labels[title][loaded.position]), attacked.result
        rank = rank_of(label, np.asarray(result.logits))
        return {"adversarial_rank": rank, "success": bool(result.success), **effort(attacked)}

    def _unaware(self, loaded: Loaded, title: str, attacked: AttackedClip) -> dict[str, Any]:
        sampled = attacked.sampled
        verdict = self._judge(loaded, title, lambda: sampled.clip, attacked.in_place_of(sampled))
        return verdict | effort(attacked)

    def _compressed(self, answer: Answer, title: str, crf: int) -> dict[str, Any]:
        def verdict(attacked: AttackedClip) -> dict[str, Any]:
            clean = partial(attacked.undone().after_h264, crf)
            return self._judge(answer.loaded, title, clean, attacked.after_h264(crf), crf)

        aware = verdict(answer.aware[crf]) | effort(answer.aware[crf])
        return {"crf": crf, **verdict(answer.attacked), "aware": aware}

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
        label, target = int(plan.labels[title][position]), plan.target(title, position)
        key = jax.random.fold_in(plan.keys([position])[0], 2**31 - 1)  # no attack draws this
        if (place := (title, position, crf)) not in self._clean:
            self._clean[place] = ruling(plan.models[title], clean(), key, label).logits
        before = self._clean[place]
        after, is_sure = ruling(plan.models[title], attacked, key, label, target)
        return {
            "clean_rank": rank_of(label, before),
            "adversarial_rank": rank_of(label, after) if is_sure else None,  # which flags it
            "success": bool(is_sure and decide(before, after, label, target).success),
        }
