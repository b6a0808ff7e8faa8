"""`auto`'s turns: what each tries, for how many passes, and in what order."""

from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from sva_jax.core.problem import Problem

DEFAULT_EFFORT = 40
RIVALS = 6
_SPARE_FRAMES = 5  # with the default effort
_ENDLESS = 2**30


class Action(IntEnum):
    CONTINUE = 0  # the leader's ascent
    PRESS_ON = 1  # the same, but only while it is closing in
    PERSIST = 2  # the same, again and again, for a clip that is far off but still gaining
    # Short trials from the clean clip. The best of them becomes the leader.
    TRY_FRAME = 3  # a spare frame in place of the weakest
    TRY_SPREAD = 4  # the best frame of each section
    TRY_RIVAL = 5  # one wrong class alone
    # For a near miss. Each starts from the best pixels so far.
    REHEAT = 6  # long steps again, which shrink slowly
    AIM = 7  # likewise, at one of the wrong classes that did best in their trials
    SWAP = 8  # a spare frame in place of each chosen one in turn


class Turns(NamedTuple):
    """Columns, with a row for each turn."""

    actions: Array
    passes: Array
    ranks: Array  # which frame or wrong class

    @property
    def are_trials(self) -> Array:
        return (self.actions >= Action.TRY_FRAME) & (self.actions <= Action.TRY_RIVAL)

    @property
    def are_overtime(self) -> Array:
        return self.actions >= Action.REHEAT


def schedule(problem: Problem, effort: int, rivals: int) -> Turns:
    """A fifth of the effort for MoG's frames, nearly half for trials, then their winner."""
    scale = effort / DEFAULT_EFFORT
    trial, rivals = max(2, int(2 * scale)), min(rivals, int(RIVALS * scale))
    spare_frames = min(problem.length - 1, _SPARE_FRAMES, int(_SPARE_FRAMES * scale))
    # A trial of frames gets its first gradient from the clean pass.
    opening = [
        (Action.TRY_FRAME, trial - 1, 0),
        (Action.CONTINUE, effort // 5 - trial, 0),
        *[(Action.PRESS_ON, trial, 0)] * int(4 * min(scale, 1)),
    ]
    trials = [
        (Action.TRY_SPREAD, trial - 1, 0),
        *((Action.TRY_FRAME, trial - 1, rank + 1) for rank in range(spare_frames)),
        *((Action.TRY_RIVAL, trial, rank) for rank in range(rivals)),
        (Action.CONTINUE, effort // 4, 0),
        (Action.PERSIST, effort // 6, 0),
    ]
    long, overtime = max(effort // 3, 4), []
    for rank in range(4):
        overtime += [(Action.AIM, long, rank)] * (rank < rivals)
        overtime += [(Action.SWAP, trial + 1, 4 * rank + turn) for turn in range(4)]
        overtime += [(Action.REHEAT, long // 2, 0)]
    rows = (
        [] if problem.is_random else [*opening, *trials, *overtime]
    )  # noise would pick the winner
    rows = [row for row in rows if row[1] > 0] + [(Action.CONTINUE, _ENDLESS, 0)]
    return Turns(*map(jnp.asarray, np.array(rows, np.int32).T))
