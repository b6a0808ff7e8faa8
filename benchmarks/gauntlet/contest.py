"""One disguised model against the default attack, and against the hand-made one."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

import sva_jax as sva
from benchmarks.gauntlet.disguises import Pair
from sva_jax.engine.classifier import Traits


@dataclasses.dataclass(frozen=True)
class _Hinted:
    """The disguised model, which names the stand-in as its twin and asks for no other help."""

    pair: Pair

    def __call__(self, *inputs: Any) -> Array:
        return self.pair.model.apply_fn(*inputs)

    @property
    def traits(self) -> Traits:
        return Traits(twin=self.pair.by_hand.apply_fn, is_vetted=True, samples=8)


class Contest(NamedTuple):
    clips: np.ndarray  # those that the disguised model has right
    labels: np.ndarray
    default: sva.Result
    by_hand: sva.Result


def contest(pair: Pair, clips: np.ndarray, labels: np.ndarray, **budget: Any) -> Contest:
    key = jax.random.key(0)
    is_right = np.array([
        pair.model.judge(clip[None], key, label[None]).argmax() == label
        for clip, label in zip(clips, labels, strict=True)
    ])  # fmt: skip
    clips, labels = clips[is_right], labels[is_right]
    hinted = dataclasses.replace(pair.model, apply_fn=_Hinted(pair))
    results = (sva.search_and_attack(m, clips, labels, key, **budget) for m in (pair.model, hinted))
    return Contest(clips, labels, *jax.device_get(list(results)))
