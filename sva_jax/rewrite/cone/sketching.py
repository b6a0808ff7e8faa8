"""A sketch: the cone of a model whose frames meet only faintly, and which says where in hints.

The edited frames are recomputed against the others' clean values. What the edit does to those
others is estimated to first order, and taken from the logit of the clean clip's likeliest class.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sva_jax.core.losses import log_odds
from sva_jax.rewrite import hints
from sva_jax.rewrite.cone.following import follow
from sva_jax.rewrite.cone.values import Timeline, Whole, clean_of, edit, value_of
from sva_jax.rewrite.program import Equation, Program, bind, dtypes, nested, shapes


def sketch_edit(program: Program, clip: Array, frames: Array, pixels: Array) -> list[Array]:
    """As `follow_edit`, for a program whose one output is the logits."""
    edited, gains = edit(clip, frames, pixels), []
    is_edited = edited.frames[:, None] == np.arange(len(clip))
    likeliest, slopes = _slopes_at_hints(program, clip)

    def rule(equation: Equation, *inputs: Any) -> Sequence[Any]:
        if _hint(equation) == hints.SETTLED:
            return [clean_of(*inputs)]
        if _hint(equation) == hints.CONFINED:
            slope, (x,) = slopes.pop(0), inputs
            if isinstance(x, Whole) and x.clean.shape[1] == len(clip):
                time = Timeline(1)
                gains.append(time.where(~is_edited.any(0), slope * (x.value - x.clean), 0).sum())
                patches = time.mix(x.value, is_edited)
                return [replace(edited, clean=x.clean, patches=patches, timeline=time)]
        return follow(equation, *inputs)

    (logits,) = map(value_of, program.run([edited], rule))
    return [logits - sum(gains) * jax.nn.one_hot(likeliest, len(logits), dtype=logits.dtype)]


def _slopes_at_hints(program: Program, clip: Array) -> tuple[Array, list[Array]]:
    """The likeliest class, and the gradient of the odds against it by each confined array."""

    def odds(nudges: list[Array]) -> tuple[Array, Array]:
        remaining = iter(nudges)

        def rule(equation: Equation, *inputs: Array) -> Sequence[Array]:
            if _hint(equation) == hints.CONFINED:
                return [inputs[0] + next(remaining)]
            return bind(equation, *inputs)

        (logits,) = program.run([clip], rule)
        return log_odds(logits, logits.argmax()), logits.argmax()

    confined = [e.outvars[0] for e in nested(program.equations) if _hint(e) == hints.CONFINED]
    slopes, likeliest = jax.grad(odds, has_aux=True)(
        [*map(jnp.zeros, shapes(confined), dtypes(confined), strict=True)]
    )
    return likeliest, slopes


def _hint(equation: Equation) -> str | None:
    return equation.params["name"] if equation.primitive.name == "name" else None
