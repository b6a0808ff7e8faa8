"""auto's time, against the paper's methods and against ART. Compiling is left out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import sva_jax as sva
from benchmarks.strength.arena import Arena
from benchmarks.timing import Runner, race, timed
from sva_jax.core.pixels import to_unit_range
from sva_jax.reporting.tables import Table

_CLIPS = 8
Attempt = Callable[[np.ndarray, np.ndarray], Any]


def _ours(
    function: Any, arena: Arena, clips: np.ndarray, labels: np.ndarray, **options: Any
) -> Attempt:
    """The function, compiled for clips like these."""
    jitted = jax.jit(partial(function, key=jax.random.key(0), **options))
    return partial(jitted.lower(arena.model, clips, labels).compile(), arena.model)


def _clip_by_clip(attempts: list[Attempt], clips: list[np.ndarray], labels: np.ndarray) -> list:
    """For each attempt with its own form of the clips, (seconds, answer) by clip. Interleaved."""
    turns = [
        [timed(partial(f, x[[row]], labels[[row]])) for f, x in zip(attempts, clips, strict=True)]
        for row in range(len(labels))
    ]
    return [list(zip(*own, strict=True)) for own in zip(*turns, strict=True)]


def paper_setting(arena: Arena, levels: list[int]) -> Table:
    clips, labels = arena.sample(_CLIPS)
    forms = {"auto": clips, "mog+pgd": to_unit_range(clips)}
    options = {"num_frames": 8, "eps": levels[-1] / 255}
    attempts = [
        _ours(sva.search_and_attack, arena, x[:1], labels[:1], method=method, **options)
        for method, x in forms.items()
    ]
    rows = [["Method, at N = 8", "Fooled", "Gradients a clip", "Seconds a clip"]]
    outcomes = _clip_by_clip(attempts, list(forms.values()), labels)
    for method, (seconds, results) in zip(forms, outcomes, strict=True):
        fooled = sum(int(result.success[0]) for result in results)
        passes = np.mean([result.gradient_passes for result in results])
        rows.append([method, f"{fooled}/{_CLIPS}", f"{passes:.1f}", f"{np.mean(seconds):.2f}"])
    return rows


def batches(arena: Arena, levels: list[int]) -> Table:
    """Clips that run at once wait for the slowest, so they execute more passes than they need."""
    clips, labels = arena.sample(_CLIPS)
    rows = [["Clips at once", "Gradients needed", "Executed", "Seconds a clip"]]
    for at_once in (1, _CLIPS):
        options = {"num_frames": 1, "eps": levels[-1] / 255, "chunk_size": at_once}
        attempt = _ours(sva.search_and_attack, arena, clips, labels, **options)
        seconds, result = timed(partial(attempt, clips, labels))
        needed = np.asarray(result.gradient_passes)
        executed = needed.reshape(-1, at_once).max(axis=1)
        figures = f"{needed.mean():.1f}", f"{executed.mean():.1f}", f"{seconds / _CLIPS:.2f}"
        rows.append([str(at_once), *figures])
    return rows


def whole_video(arena: Arena, levels: list[int]) -> Table:
    """One video, from its file to the result in memory."""
    ((video, label),), model = arena.videos(1), arena.model
    options: Any = {"key": jax.random.key(0), "num_frames": 1, "eps": levels[-1] / 255}
    options["method"] = sva.Auto(margin=None)

    def on_crop() -> sva.Result:
        clips = sva.read_clip(video.source, model.spec)[None]
        return sva.search_and_attack(model, clips, np.array([label]), **options)

    on_video = partial(sva.attack_video, model, video.source, label=label, **options)
    times = race({"the crop": Runner(on_crop), "the video": Runner(on_video)}, rounds=2)
    rows = [[name, f"{t['first_call']:.1f}", f"{t['median']:.1f}"] for name, t in times.items()]
    return [["auto at N = 1, on", "First call, s", "Later calls, s"], *rows]


def against_art(arena: Arena, levels: list[int]) -> Table:
    from benchmarks.strength.art_attack import frame_saliency

    clips, labels = arena.sample(_CLIPS)
    eps = levels[-1] / 255
    ours = _ours(sva.fewest_frames, arena, clips[:1], labels[:1], eps=eps)
    attempts = {
        "fewest_frames": lambda *inputs: ours(*inputs).adversarial,
        "ART, default": frame_saliency(arena.name, arena.model, eps, "iterative_saliency"),
        "ART, refresh": frame_saliency(arena.name, arena.model, eps, "iterative_saliency_refresh"),
    }
    forms = [clips, *[to_unit_range(clips)] * 2]
    outcomes = _clip_by_clip(list(attempts.values()), forms, labels)
    rows = [["Attack", "Fooled", "Mean frames", "Seconds a clip"]]
    for name, clean, (seconds, attacked) in zip(attempts, forms, outcomes, strict=True):
        fooled = sum(arena.model(x).argmax() != y for x, y in zip(attacked, labels, strict=True))
        frames = (np.concatenate(attacked) != clean).any(axis=(2, 3, 4)).sum(axis=1)
        rows.append([name, f"{fooled}/{_CLIPS}", f"{frames.mean():.2f}", f"{np.mean(seconds):.2f}"])
    return rows
