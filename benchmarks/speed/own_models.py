"""What the passes gain on a user's model: the same jitted attack, with them and without."""

from collections.abc import Callable, Iterator
from functools import partial

import flax.linen as nn
import jax
import numpy as np

import sva_jax as sva
from benchmarks.speed import plain_models
from benchmarks.speed.tables import Row
from benchmarks.speed.workload import relative_error
from benchmarks.timing import Runner, race
from sva_jax.engine.classifier import Traits

_SIDE = 64
_MODELS = {
    "3D CNN": (plain_models.CNN3D(), 16),
    "3D CNN, channels first": (plain_models.ChannelsFirstCNN3D(), 16),
    "per-frame CNN with LSTM": (plain_models.FrameCNN(), 32),
    "temporal shift CNN": (plain_models.ShiftCNN(), 32),
    "per-frame ViT": (plain_models.FrameViT(), 32),
}


def cases(rounds: int) -> Iterator[tuple[str, Callable[[], list[Row]]]]:
    for name in _MODELS:
        for method in ("mog+pgd", "fri+fgsm"):
            yield f"own/{name}/{method}", partial(_gain, name, method, rounds)


def _classifier(module: nn.Module, clips: jax.Array, *, plain: bool) -> sva.Classifier:
    apply_fn = partial(module.apply)
    apply_fn.traits = Traits(plain=plain)
    return sva.Classifier(apply_fn, jax.jit(module.init)(jax.random.key(0), clips))


def _gain(name: str, method: str, rounds: int) -> list[Row]:
    module, length = _MODELS[name]
    shape = (1, length, _SIDE, _SIDE, 3)
    clips = jax.device_put(np.random.default_rng(0).random(shape, np.float32))
    attack, key = partial(sva.search_and_attack, num_frames=4, method=method), jax.random.key(0)
    runners = {
        side: Runner(partial(attack, _classifier(module, clips, plain=plain), clips, [0], key))
        for side, plain in [("ours", False), ("plain", True)]
    }
    times = race(runners, rounds)
    error = relative_error(*(runner.answer.logits for runner in runners.values()))
    load = f"{name}, {length} x {_SIDE} x {_SIDE}"
    return [{"load": load, "work": method, "error": error, **times}]
