"""One clip under attack: all that a score, search or attack can ask of the model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from sva_jax.core.goal import Goal
from sva_jax.core.pixels import rounded, with_frames
from sva_jax.core.shapes import Clip, Editor, Forward, Frames, Logits, Pixels
from sva_jax.core.usage import Usage


class NoGradientError(ValueError):
    """A method asked for the gradient of a model that has none."""


class Pass(NamedTuple):
    """The outcome of one pass forward and back. The gradient is that of the loss, and finite."""

    gradient: Array
    loss: Array
    logits: Logits
    usage: Usage


TakePass = Callable[[Callable[[Array], Logits], Goal, Array], Pass]


class Climbed(NamedTuple):
    """The model as attacks see it: fast, and perhaps approximate. The engine makes it."""

    forward: Forward
    editor: Callable[[int], Editor | None]  # the shortcut for so many frames, if there is one
    differentiate: TakePass
    working_pass: TakePass  # which computes only what the method reads of it


@dataclass(frozen=True)
class Problem:
    """Raise `goal.loss` by changing pixels of `clip`, which is in [0, 1], by at most `eps`."""

    clip: Clip
    goal: Goal
    eps: Array
    movable: Array | None = field(repr=False)  # (T, H or 1, W or 1, 1): which pixels may change
    is_8_bit: bool
    is_random: bool  # whether the model is
    model: Climbed = field(repr=False)
    shared: Pass = field(repr=False)  # at `clip`
    # The engine's loops: vmap within a bound on memory, and the one that runs a `Stepper`.
    map_trials: Callable[..., Any] = field(repr=False)
    run_steps: Callable[..., Any] = field(repr=False)

    @property
    def length(self) -> int:
        return len(self.clip)

    def clean_pass(self) -> Pass:
        """The pass at `clip` itself. All stages share it, and the engine counts it once."""
        return self.within_mask(self.shared._replace(usage=Usage()))

    def within_mask(self, here: Pass, frames: Frames | slice = slice(None)) -> Pass:
        """The pass on these frames, without the gradient of pixels that may not change."""
        if self.movable is None:
            return here
        return here._replace(gradient=jnp.where(self.movable[frames], here.gradient, 0))

    def region(self, frames: Frames) -> Region:
        return self.regions(len(frames))(frames)

    def regions(self, count: int) -> Callable[[Frames], "Region"]:
        """Makes regions of `count` frames that share their preparation. Call it outside loops."""
        editor = self.model.editor(count)
        edited = editor and editor(self.clip)
        return lambda frames: Region(self, frames, edited)

    def starting_from(
        self, clip: Clip, key: PRNGKeyArray, *, is_same: Array
    ) -> tuple["Problem", Usage]:
        """The same problem on a working clip, and what its shared pass cost."""
        model = self.model
        shared = lax.cond(
            is_same,
            lambda: self.shared._replace(usage=Usage().total()),
            lambda: model.working_pass(lambda clip: model.forward(clip, key), self.goal, clip),
        )
        return replace(self, clip=clip, shared=shared), shared.usage


@dataclass(frozen=True)
class Region:
    """The frames that an attack may change. Attacks see only these frames' pixels."""

    problem: Problem
    frames: Frames
    edited: Callable[[Frames, Pixels], Logits] | None = field(repr=False, default=None)

    @property
    def eps(self) -> Array:
        return self.problem.eps

    @property
    def clean(self) -> Pixels:
        return self.problem.clip[self.frames]

    def against(self, rival: Array | int) -> Region:
        """The same frames, with a loss that heeds only the label and this class."""
        goal = replace(self.problem.goal, rival=rival)
        return replace(self, problem=replace(self.problem, goal=goal))

    def project(self, pixels: Pixels) -> Pixels:
        """The nearest pixels within eps of the clean ones, within [0, 1], and within any mask."""
        pixels = jnp.clip(jnp.clip(pixels, self.clean - self.eps, self.clean + self.eps), 0, 1)
        movable = self.problem.movable
        return pixels if movable is None else jnp.where(movable[self.frames], pixels, self.clean)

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
        """The logits at these pixels. It needs no gradient of the model."""
        if self.edited:
            logits = self.edited(self.frames, pixels)
        else:
            logits = self.problem.model.forward(self.insert(pixels), key)
        return logits, Usage.of_forward(logits)

    def differentiate(self, pixels: Pixels, key: PRNGKeyArray) -> Pass:
        """A pass at these pixels. The key matters only to a random model."""
        model, goal = self.problem.model, self.problem.goal
        if self.edited:
            here = model.differentiate(partial(self.edited, self.frames), goal, pixels)
            return self.problem.within_mask(here, self.frames)
        return self.restrict(self.whole_pass(pixels, key))

    def whole_pass(self, pixels: Pixels, key: PRNGKeyArray) -> Pass:
        """As `differentiate`, with the gradient of every frame."""
        model, goal = self.problem.model, self.problem.goal
        here = model.differentiate(lambda clip: model.forward(clip, key), goal, self.insert(pixels))
        return self.problem.within_mask(here)

    def clean_pass(self) -> Pass:
        """The pass at the clean pixels, which all regions of a clip share."""
        return self.restrict(self.problem.clean_pass())

    def restrict(self, whole: Pass) -> Pass:
        return whole._replace(gradient=whole.gradient[self.frames])
