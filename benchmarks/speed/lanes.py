"""How many passes run idle when clips of mixed difficulty share the lanes."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial

import jax
import numpy as np
from jax import Array

import sva_jax as sva
from benchmarks.speed.tables import Row
from sva_jax.datasets.motions import draw_motions

_CLIPS, _LANES, _EPS = 256, 16, 3 / 255
_WORKS = {
    "auto, N = 4": partial(sva.search_and_attack, num_frames=4),
    "fewest_frames": sva.fewest_frames,
}


def cases() -> Iterator[tuple[str, Callable[[], list[Row]]]]:
    for work in _WORKS:
        yield f"lanes/{work}", partial(_idling, work)


def _idling(work: str) -> list[Row]:
    """A callback before the demo model counts each clip that goes through it, verdicts included."""
    demo, passes = sva.load_model("demo"), []

    def note(pixel: np.ndarray) -> np.ndarray:
        passes.append(pixel.size)
        return np.zeros_like(pixel)

    def counted(params: object, clips: Array) -> Array:
        pixel = jax.lax.stop_gradient(clips[:, 0, 0, 0, 0])
        zeros = jax.pure_callback(note, pixel, pixel, vmap_method="broadcast_all")
        return demo.apply_fn(params, clips) + zeros[:, None]

    counted.traits = demo.traits._replace(keeps_clips_apart=False)
    model = dataclasses.replace(demo, apply_fn=counted)
    clips, labels = draw_motions(demo.spec, _CLIPS, seed=3)
    row = {"load": f"demo, {_CLIPS} clips", "work": work}
    for name, lanes in {"alone": 1, "together": _LANES}.items():
        passes.clear()
        result = _WORKS[work](model, clips, labels, jax.random.key(0), eps=_EPS, chunk_size=lanes)
        row[name] = {"fooled": int(result.success.sum()), "passes": sum(passes)}
    return [row]
