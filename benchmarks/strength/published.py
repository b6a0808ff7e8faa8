"""Against published attacks, as torchattacks implements them. They see the frames as one image."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
import torchattacks
from jax import Array

import sva_jax as sva
from benchmarks.strength.arena import Arena
from benchmarks.strength.comparisons import fooled_and_passes
from benchmarks.strength.in_torch import InTorch
from sva_jax import rewrite
from sva_jax.core.pixels import to_unit_range
from sva_jax.reporting.tables import Table


class Outcome(NamedTuple):
    is_fooled: bool
    passes: int


class _Stop(Exception):
    """A peer is charged only for the passes up to its first success."""


@jax.jit
def _logits(model: sva.Classifier, clip: Array, frames: Array, image: Array) -> Array:
    pixels = image[0].transpose(1, 2, 0).reshape(-1, *clip.shape[1:])
    editor = rewrite.editable(model.forward, clip, len(frames))
    if editor is None:
        return rewrite.fast(model.forward)(clip.at[frames].set(pixels))[None]
    return editor(clip)(frames, pixels)[None]


def _attack(
    arena: Arena, row: int, frames: Any, make: Callable[[Any], list[Any]], *, counts_queries: bool
) -> Outcome:
    clip, label = to_unit_range(arena.clips[row]), int(arena.labels[row])
    image = torch.tensor(np.concatenate(clip[frames]).transpose(2, 0, 1)[None])
    passes, is_fooled = 0, False

    def note(_: Any, __: Any, logits: torch.Tensor) -> None:
        nonlocal passes, is_fooled
        passes += counts_queries or logits.requires_grad
        if is_fooled := int(logits.argmax()) != label:
            raise _Stop

    module = InTorch(partial(_logits, arena.model, clip, frames))
    module.register_forward_hook(note)
    with suppress(_Stop):
        for attack in make(module):
            attack(image, torch.tensor([label]))
    return Outcome(is_fooled, passes)


def autoattack(arena: Arena, targets: int, target_steps: int) -> Table:
    """APGD-CE and APGD-T, on the frames that `auto` ends with, and on pixels never rounded."""
    rows = [["N, eps", "auto (mean passes)", "APGD-CE and APGD-T", "Only they fool", "Only auto"]]
    classes = min(targets + 1, len(arena.model.class_names))
    for count, level in arena.budgets:

        def make(module: Any, eps: float = level / 255) -> list[Any]:
            return [
                torchattacks.APGD(module, eps=eps, steps=100),
                torchattacks.APGDT(module, eps=eps, steps=target_steps, n_classes=classes),
            ]

        ours = arena.attack((count, level))
        theirs = [
            _attack(arena, *own, make, counts_queries=False) for own in enumerate(ours.frames)
        ]
        fooled, passes = np.transpose(theirs)
        only = (fooled > ours.success).sum(), (fooled < ours.success).sum()
        figures = fooled_and_passes(ours), f"{fooled.sum()} ({passes.mean():.1f})", *map(str, only)
        rows.append([f"{count}, {level}/255", *figures])
    return rows


def square(arena: Arena, queries: int) -> Table:
    """The published attack has uniform frames, its ImageNet setting, and twice our queries."""
    rows = [["N, eps", "Attack", "Most queries", "Fooled", "Mean queries"]]
    for count, level in arena.budgets:

        def make(module: Any, eps: float = level / 255) -> list[Any]:
            return [torchattacks.Square(module, eps=eps, n_queries=2 * queries, p_init=0.05)]

        ours = arena.attack((count, level), method=sva.Square(queries))
        frames = np.arange(count) * arena.clips.shape[1] // count
        theirs = [
            _attack(arena, row, frames, make, counts_queries=True)
            for row in range(len(arena.clips))
        ]
        for name, most, (fooled, spent) in [
            ("square", queries, (ours.success, ours.queries)),
            ("Published", 2 * queries, np.transpose(theirs)),
        ]:
            rows.append(
                [f"{count}, {level}/255", name, str(most), str(fooled.sum()), f"{spent.mean():.0f}"]
            )
    return rows
