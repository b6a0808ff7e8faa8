"""What is left of attacks outside the array. Each spends its whole budget."""

from typing import Any

import sva_jax as sva
from benchmarks.strength.arena import Arena
from sva_jax.reporting.sections import sections
from sva_jax.reporting.tables import Table

_CLIPS = 12


def _last_table(arena: Arena, name: str, levels: list[int], **keys: Any) -> Table:
    arena.evaluate(name, levels, limit=_CLIPS, **keys)
    return sections(sva.write_report(arena.folder / name)[0])[-1].table


def compression(arena: Arena, levels: list[int]) -> Table:
    return _last_table(arena, "compression", [levels[-1], 8], frames=2, crf=[10, 18, 23, 28])


def transfer(arena: Arena, levels: list[int]) -> Table:
    """With one set of weights, the models differ in what they take from the video."""
    spec = arena.model.spec
    views = {
        "as it is": {},
        "larger": {"resize": spec.resize * 5 // 4, "crop": spec.crop * 5 // 4},
        "another stride": {"stride": 2 if spec.stride == 1 else 1},
    }
    models = [
        {"name": arena.name, "title": title, "spec": view, "attack": title != "larger"}
        for title, view in views.items()
    ]
    return _last_table(arena, "transfer", [8], frames=2, models=models, transfer=True)


def defences(arena: Arena, levels: list[int]) -> Table:
    """The first row is the unaware attack, and the diagonal the adaptive ones."""
    models = [{"name": arena.name, "title": "no defence"}]
    models += [
        {"name": arena.name, "title": type(defence).__name__, "defence": defence}
        for defence in (sva.TemporalSmoothing(), sva.BitDepth(), sva.GaussianNoise())
    ]
    options = {"frames": 2, "models": models, "transfer": True, "whole_video": False}
    return _last_table(arena, "defences", levels[-1:], **options)
