"""The seeded models and clips that both sides get."""

import time
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import jax
import numpy as np

import sva_jax as sva

CROPS = {"r3d_18": 112, "i3d": 224}
FURTHER_CROPS = {"i3d_r50": 224, "slowfast_r101": 224}  # the paper's own networks


@cache
def seeded_model(name: str, **options: Any) -> sva.Classifier:
    return sva.load_model(name, "random", **options)


@dataclass(frozen=True)
class Workload:
    name: str
    length: int
    side: int
    batch: int = 1

    def __str__(self) -> str:
        batch = f", batch {self.batch}" if self.batch > 1 else ""
        return f"{self.name}, {self.length} x {self.side} x {self.side}{batch}"

    @property
    def model(self) -> sva.Classifier:
        return seeded_model(self.name)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.batch, self.length, self.side, self.side, 3)

    @cached_property
    def clips(self) -> jax.Array:
        return jax.device_put(np.random.default_rng(0).random(self.shape, np.float32))

    @property
    def labels(self) -> np.ndarray:
        return np.zeros(self.batch, int)

    def attack(self, method: Any, count: int, model: sva.Classifier | None = None) -> sva.Result:
        key = jax.random.key(0)
        model = model or self.model
        return sva.search_and_attack(
            model, self.clips, self.labels, key, num_frames=count, method=method
        )

    def compile(self, method: str, count: int) -> tuple[Any, float]:
        """A method, or "gradient", as a function of (model, clips, key), and its compiling time."""
        attack = partial(sva.search_and_attack, num_frames=count, method=method)
        attack = sva.mog_scores if method == "gradient" else attack
        jitted = jax.jit(lambda model, clips, key: attack(model, clips, self.labels, key))
        inputs = self.model, jax.ShapeDtypeStruct(self.shape, np.float32), jax.random.key(0)
        start = time.perf_counter()
        return jitted.lower(*inputs).compile(), time.perf_counter() - start


def relative_error(actual: Any, expected: Any) -> float:
    return float(np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(expected))
