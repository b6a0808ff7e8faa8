"""`fewest_frames` against ART's `FrameSaliencyAttack`, clip by clip in turn, without compiling."""

from functools import partial

import jax
import numpy as np

import sva_jax as sva
from benchmarks.strength.arena import Arena
from benchmarks.strength.art_attack import frame_saliency
from benchmarks.timing import timed
from sva_jax.core.pixels import to_unit_range
from sva_jax.reporting.tables import Table


def against_art(arena: Arena) -> Table:
    eps, floats = arena.budgets[0][1] / 255, to_unit_range(arena.clips)

    def ours(clips: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return sva.fewest_frames(arena.model, clips, labels, jax.random.key(0), eps=eps).adversarial

    ours(arena.clips[:1], arena.labels[:1])
    theirs = partial(frame_saliency, arena.name, arena.model, eps)
    attempts = {
        "fewest_frames": (ours, arena.clips),
        "ART, default": (theirs("iterative_saliency"), floats),
        "ART, refresh": (theirs("iterative_saliency_refresh"), floats),
    }
    turns = [
        [timed(partial(attempt, x[[row]], arena.labels[[row]])) for attempt, x in attempts.values()]
        for row in range(len(floats))
    ]
    rows = [["Attack", "Fooled", "Mean frames", "Seconds a clip"]]
    for (name, (_, clean)), own in zip(attempts.items(), zip(*turns, strict=True), strict=True):
        seconds, attacked = np.mean([s for s, _ in own]), np.concatenate([x for _, x in own])
        frames = (attacked != clean).any(axis=(2, 3, 4)).sum(axis=1).mean()
        rows.append([name, str(arena.fools(attacked).sum()), f"{frames:.2f}", f"{seconds:.2f}"])
    return rows
