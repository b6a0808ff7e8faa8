"""Makes all the attacks that one batch's records need."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from sva_jax.datasets.loading import Loaded
from sva_jax.engine.families import family
from sva_jax.evaluation.finished import Finished
from sva_jax.evaluation.plan import Plan
from sva_jax.evaluation.sweeping import Attacks, Sweeper
from sva_jax.methods.fewest import Fewest
from sva_jax.methods.stepper import Stepper
from sva_jax.runs.outcomes import rank_of
from sva_jax.runs.store import Record
from sva_jax.video_attack.attacked import AttackedClip


@dataclass
class Answer:
    """The attacks on one video under one setting."""

    loaded: Loaded
    column: int  # of the setting
    attacked: AttackedClip
    is_recorded: bool  # then it is made again, for a model that was added since to judge it
    top5: AttackedClip | None = None
    unaware: AttackedClip | None = None  # on the model without its defence
    aware: dict[int, AttackedClip] = field(default_factory=dict)  # through H.264, by CRF


class Attacker:
    def __init__(self, plan: Plan, on_stage: Callable[[str], None]) -> None:
        self._plan, self._sweeper = plan, Sweeper(plan, on_stage)
        self.batch_size = self._sweeper.batch_size
        self._families: dict[Hashable, dict[str, list[int]]] = defaultdict(dict)
        smallest_first = sorted(enumerate(plan.settings), key=lambda item: item[1].key[2:])
        for column, (model, method, count, eps, _) in smallest_first:
            self._families[family(method, count), eps].setdefault(model, []).append(column)

    def answers(
        self, batch: list[Loaded], finished: Finished
    ) -> Iterator[tuple[list[Answer], list[Record]]]:
        """For each family and model in turn, what is not done yet: new answers, and inherited ones.

        Add the records to `finished` before asking for more, so that larger budgets can inherit.
        """
        for models in self._families.values():
            self._sweeper.forget()  # within a family, a bare model's attack is the unaware one too
            for title, columns in models.items():
                pending = [v for v in batch if not finished.done[v.position, columns].all()]
                found = [finished.heritage.record_for(v.position, columns[0]) for v in pending]
                new = [loaded for loaded, record in zip(pending, found, strict=True) if not record]
                if pending:
                    yield self._answers(title, columns, new, finished), [*filter(None, found)]

    def _answers(
        self, title: str, columns: list[int], batch: list[Loaded], finished: Finished
    ) -> list[Answer]:
        plan, in_full = self._plan, self._plan.config.spends_whole_effort

        def attack(
            model: str, needing: list[Answer], top_k: int = 1, full: bool = False
        ) -> Attacks:
            videos = list({one.loaded.position: one.loaded for one in needing}.values())
            return self._sweeper.attack(model, videos, columns, top_k=top_k, in_full=full)

        direct = self._sweeper.attack(title, batch, columns, top_k=1, in_full=in_full)
        answers = [
            Answer(loaded, column, direct[place], bool(finished.recorded[place]))
            for loaded in batch
            for column in columns
            if not finished.done[place := (loaded.position, column)]
        ]
        new = [answer for answer in answers if not answer.is_recorded]
        second = attack(title, [answer for answer in new if self._is_left_in_top_5(answer)], 5)
        unaware = attack(plan.bare[title], new, full=True) if title in plan.bare else {}
        aware = {crf: attack(plan.behind_h264[title, crf], new) for crf in plan.config.crf}
        for answer in new:
            place = answer.loaded.position, answer.column
            answer.top5, answer.unaware = second.get(place), unaware.get(place)
            answer.aware = {crf: attacks[place] for crf, attacks in aware.items()}
        return answers

    def _is_left_in_top_5(self, answer: Answer) -> bool:
        """Whether a method that works towards a goal has met top-1's, but not top-5's."""
        plan, result = self._plan, answer.attacked.result
        title, method, *_ = plan.settings[answer.column]
        has_a_goal = isinstance(method, Stepper) or method.without_early_stop() != method
        if not plan.config.top5 or plan.config.targeted or isinstance(method, Fewest):
            return False
        label = int(plan.labels[title][answer.loaded.position])
        ranks = [rank_of(label, np.asarray(x)) or 6 for x in (result.clean_logits, result.logits)]
        return has_a_goal and bool(result.success) and max(ranks) <= 5 < len(result.logits)
