"""For each clip, the worst that any attack within a budget has done to it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sva_jax.reporting.tallies import Tally, Trial, Victim

WHITE_BOX = "the white-box attack"


class Budget(NamedTuple):
    eps: float
    num_frames: int


@dataclass
class WorstCase:
    """One victim within one budget. Each array is a mask over all the report's videos."""

    clips: np.ndarray
    right: np.ndarray
    robust: np.ndarray
    flagged: np.ndarray  # right, and not fooled by any attack, but one may have been blind
    robust_top5: np.ndarray | None
    tried_by: dict[str, np.ndarray]  # for each kind of attack
    lost_to: dict[str, np.ndarray]


WorstCases = dict[Victim, dict[Budget, WorstCase]]


def worst_cases(trials: Mapping[Trial, Tally], videos: int) -> WorstCases:
    """At each budget at which a victim itself was attacked, on the clips that such victims share.

    A victim that has only judged attacks on others is left out, for it would look too robust.
    """
    attacked: dict[Victim, dict[Budget, list[Tally]]] = defaultdict(lambda: defaultdict(list))
    counts = {trial.setting.num_frames for trial, tally in trials.items() if not tally.is_fewest}
    for trial, tally in trials.items():
        for count in _counts(trial, tally, counts) if trial.kind == "direct" else ():
            attacked[trial.victim][Budget(trial.setting.eps, count)].append(tally)

    def clips_of(tallies: list[Tally]) -> np.ndarray:
        return np.bincount(np.concatenate([one.videos for one in tallies]), minlength=videos) > 0

    def shared(budget: Budget) -> np.ndarray:
        return np.all([clips_of(own[budget]) for own in attacked.values() if budget in own], axis=0)

    cases: WorstCases = defaultdict(dict)
    for victim, by_budget in attacked.items():
        own = {trial: tally for trial, tally in trials.items() if trial.victim == victim}
        for budget, tallies in sorted(by_budget.items()):
            clips = common if (common := shared(budget)).any() else clips_of(tallies)
            cases[victim][budget] = case = _worst_case(own, budget, clips)
            if not any(tally.has_top5 for tally in tallies):
                case.robust_top5 = None
    return dict(cases)


def frames_allowed(trial: Trial, tally: Tally) -> int:
    return tally.length if tally.is_dense else trial.setting.num_frames


def _counts(trial: Trial, tally: Tally, others: set[int]) -> Iterator[int]:
    """The N for which an attack speaks. A search for the fewest frames does so for every N."""
    yield (most := frames_allowed(trial, tally))
    if tally.is_fewest:
        yield from (
            n for n in others | {2**power for power in range(most.bit_length())} if n < most
        )


def _worst_case(trials: Mapping[Trial, Tally], budget: Budget, clips: np.ndarray) -> WorstCase:
    right, robust, robust_top5 = clips.copy(), clips.copy(), clips.copy()
    tried_by: dict[str, np.ndarray] = defaultdict(lambda: np.zeros_like(clips))
    lost_to: dict[str, np.ndarray] = defaultdict(lambda: np.zeros_like(clips))
    for trial, tally in trials.items():
        outcomes, videos = tally.stacked, tally.videos
        if trial.kind == "direct":
            right[videos] &= outcomes.right
            robust_top5[videos] &= outcomes.before <= 5
        elif trial.kind == "transfer":  # that another model hides its gradient says nothing here
            outcomes = outcomes._replace(is_ok=True)
        fits = tally.is_fewest or frames_allowed(trial, tally) <= budget.num_frames
        if not fits or trial.setting.eps > budget.eps:
            continue
        is_within = (outcomes.frames <= budget.num_frames) | outcomes.flagged
        robust[videos] &= outcomes.robust | ~is_within
        robust_top5[videos] &= outcomes.robust_top5 | ~is_within
        tried_by[kind := _kind(trial, tally)][videos] = True
        lost_to[kind][videos] |= is_within & ~outcomes.robust & ~outcomes.flagged
    lost = {kind: mask & right for kind, mask in lost_to.items()}
    flagged = right & ~robust & ~np.any(list(lost.values()), axis=0)
    return WorstCase(clips, right, robust & right, flagged, robust_top5, dict(tried_by), lost)


def _kind(trial: Trial, tally: Tally) -> str:
    if trial.kind == "transfer":
        return f"the attack transferred from {trial.setting.model}"
    if trial.kind == "unaware":
        return "the unaware attack"
    return "the query attack" if set(tally.routes) == {"queries"} else WHITE_BOX
