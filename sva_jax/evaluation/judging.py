"""How an attack's result fares behind a defence, after compression, and before other models."""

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
from sva_jax.video_attack.attacked import AttackedClip, AttackedVideo
from sva_jax.video_attack.source import split_off_encoder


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
        return self._judge(loaded, title, attacked) | effort(attacked)

    def _compressed(self, answer: Answer, title: str, crf: int) -> dict[str, Any]:
        judge, aware = partial(self._judge, answer.loaded, title, crf=crf), answer.aware[crf]
        return {"crf": crf, **judge(answer.attacked), "aware": judge(aware) | effort(aware)}

    def _transferred(self, answer: Answer, other: str) -> dict[str, Any]:
        return {"model": other, **self._judge(answer.loaded, other, answer.attacked)}

    def _judge(
        self, loaded: Loaded, title: str, attacked: AttackedClip, crf: int | None = None
    ) -> dict[str, Any]:
        """By this model, after H.264 if there is a CRF."""
        plan, position = self._plan, loaded.position
        label, target = int(plan.labels[title][position]), plan.target(title, position)
        key = jax.random.fold_in(plan.keys([position])[0], 2**31 - 1)  # no attack draws this
        model, sampled = plan.models[title], plan.clip_for(title, loaded)
        place = title, position, crf
        if crf is None and isinstance(attacked, AttackedVideo):
            crf, model = split_off_encoder(model)

        def seen(one: AttackedClip) -> np.ndarray:
            return one.in_place_of(sampled) if crf is None else one.after_h264(crf, sampled.spec)

        if place not in self._clean:
            self._clean[place] = ruling(model, seen(attacked.undone()), key, label).logits
        before = self._clean[place]
        after, is_sure = ruling(model, seen(attacked), key, label, target)
        return {
            "clean_rank": rank_of(label, before),
            "adversarial_rank": rank_of(label, after) if is_sure else None,  # which flags it
            "success": bool(is_sure and decide(before, after, label, target).success),
        }
