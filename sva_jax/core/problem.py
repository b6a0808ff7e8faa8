"""One clip under attack: all that a score, search or attack can ask of the model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from sva_jax.core.goal import Goal
from sva_jax.core.pixels import rounded, with_frames
from sva_jax.core.shapes import Clip, Editor, Forward, Frames, Logits, Pixels
from sva_jax.core.usage import Usage


class Pass(NamedTuple):
    """The outcome of one pass forward and back. The gradient is that of the loss, and finite."""

    gradient: Array
    loss: Array
    logits: Logits
    usage: Usage


@dataclass
class SharedPass:
    """A pass that every stage may use. It counts once, and XLA drops it if no stage does."""

    value: Pass
    is_used: bool = False
    copy_of: "SharedPass | None" = None

    def use(self) -> Pass:
        self.is_used = True
        if self.copy_of is not None:
            self.copy_of.use()
        return self.value._replace(usage=Usage())

    @property
    def usage(self) -> Usage:
        return self.value.usage if self.is_used else Usage()


@dataclass(frozen=True)
class Problem:
    """Raise `goal.loss` by changing pixels of `clip`, which is in [0, 1], by at most `eps`."""

    clip: Clip
    goal: Goal
    eps: Array
    is_8_bit: bool
    is_random: bool  # whether the model is
    # `map_trials(function, items, count=)` is vmap within a bound on memory, for `count` items.
    map_trials: Callable[..., Any] = field(repr=False)
    forward: Forward = field(repr=False)
    editors: Mapping[int, Editor | None] = field(repr=False)  # by number of frames
    shared: SharedPass = field(repr=False)

    @property
    def length(self) -> int:
        return len(self.clip)

    def clean_pass(self) -> Pass:
        """The pass at `clip` itself. It is shared, so asking again costs nothing."""
        return self.shared.use()

    def region(self, frames: Frames) -> "Region":
        return self.regions(len(frames))(frames)

    def regions(self, count: int) -> Callable[[Frames], "Region"]:
        """Makes regions of `count` frames that share their preparation. Call it outside loops."""
        editor = self.editors.get(count)
        edited = editor and editor(self.clip)
        return lambda frames: Region(self, frames, edited)

    def starting_from(self, clip: Clip, key: PRNGKeyArray, *, is_same: Array) -> "Problem":
        """The same problem on a working clip. Add its `shared.usage` once it has served."""
        value = lax.cond(
            is_same,
            lambda: self.shared.value._replace(usage=Usage().total()),
            lambda: differentiate(lambda clip: self.forward(clip, key), self.goal, clip),
        )
        return replace(self, clip=clip, shared=SharedPass(value, copy_of=self.shared))


@dataclass(frozen=True)
class Region:
    """The frames that an attack may change. Attacks see only these frames' pixels."""

    problem: Problem
    frames: Frames
    edited: Callable[[Frames, Pixels], Logits] | None = field(repr=False)

    @property
    def eps(self) -> Array:
        return self.problem.eps

    @property
    def clean(self) -> Pixels:
        return self.problem.clip[self.frames]

    def against(self, rival: Array) -> "Region":
        """The same frames, with a loss that heeds only the label and this class."""
        goal = replace(self.problem.goal, rival=rival)
        return replace(self, problem=replace(self.problem, goal=goal))

    def project(self, pixels: Pixels) -> Pixels:
        """The nearest pixels within eps of the clean ones, and within [0, 1]."""
        return jnp.clip(jnp.clip(pixels, self.clean - self.eps, self.clean + self.eps), 0, 1)

    def finish(self, pixels: Pixels) -> Pixels:
        """The pixels as they would be returned: projected and, in an 8-bit clip, rounded."""
        pixels = self.project(pixels)
        return rounded(pixels) if self.problem.is_8_bit else pixels

    def random_point(self, key: PRNGKeyArray) -> Pixels:
        """Uniform in the eps box. A frame's noise does not depend on which others are chosen."""

        def noise(frame: Array) -> Array:
            frame_key = jax.random.fold_in(key, frame)
            return jax.random.uniform(frame_key, self.clean.shape[1:], self.clean.dtype, -1, 1)

        return self.project(self.clean + self.eps * jax.vmap(noise)(self.frames))

    def insert(self, pixels: Pixels) -> Clip:
        """The whole clip with these pixels in the region's frames."""
        return with_frames(self.problem.clip, self.frames, pixels)

    def logits(self, pixels: Pixels, key: PRNGKeyArray) -> tuple[Logits, Usage]:
        if self.edited:
            logits = self.edited(self.frames, pixels)
        else:
            logits = self.problem.forward(self.insert(pixels), key)
        return logits, Usage(forward=1, non_finite=~jnp.isfinite(logits).all()).total()

    def differentiate(self, pixels: Pixels, key: PRNGKeyArray) -> Pass:
        """A pass at these pixels. The key matters only to a random model."""
        problem, edited = self.problem, self.edited
        if edited:
            return differentiate(lambda pixels: edited(self.frames, pixels), problem.goal, pixels)
        whole = differentiate(lambda x: problem.forward(x, key), problem.goal, self.insert(pixels))
        return self._restrict(whole)

    def clean_pass(self) -> Pass:
        """The pass at the clean pixels, which all regions of a clip share."""
        return self._restrict(self.problem.clean_pass())

    def _restrict(self, whole: Pass) -> Pass:
        return whole._replace(gradient=whole.gradient[self.frames])


def differentiate(forward: Callable[[Array], Logits], goal: Goal, pixels: Array) -> Pass:
    def loss_and_logits(pixels: Array) -> tuple[Array, Logits]:
        logits = forward(pixels)
        return goal.loss(logits), logits

    (loss, logits), gradient = jax.value_and_grad(loss_and_logits, has_aux=True)(pixels)
    finite = jnp.isfinite(gradient)
    gradient = jnp.where(finite, gradient, 0)
    is_broken = ~finite.all() | ~jnp.isfinite(logits).all() | jnp.isnan(loss)
    usage = Usage(gradient=1, responsive=gradient.any(), non_finite=is_broken)
    return Pass(gradient, loss, logits, usage.total())
