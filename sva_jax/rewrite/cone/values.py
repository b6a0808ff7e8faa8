"""What flows through a program in place of an array that an edit has changed."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

Reach = Bool[np.ndarray, "frame step"]  # the time steps that each frame of the clip can change

# Past this share of the time steps, picking them out costs more than it saves.
_WIDEST_SHARE = 0.85


class Timeline(NamedTuple):
    """Where time lies in an array: `axis` is (outer, time, inner), flattened.

    The tokens of T frames have `inner` patches a step. A batch of each patch's history has `outer`.
    """

    axis: int
    outer: int = 1
    inner: int = 1

    def take(self, x: Array, steps: Int[Array, " count"]) -> Array:
        """These time steps of x. One beyond an end gives that end."""
        unfolded, time = self._unfolded(x)
        return self._folded(jnp.take(unfolded, steps, time, mode="clip"), x)

    def mix(self, x: Array, weights: Bool[Array, "count step"]) -> Array:
        unfolded, time = self._unfolded(x)
        mixed = jnp.tensordot(weights.astype(x.dtype), unfolded, ([1], [time]), precision="highest")
        return self._folded(jnp.moveaxis(mixed, 0, time), x)

    def where(self, steps: Bool[Array, " count"], x: Array, otherwise: Any) -> Array:
        mask = lax.broadcast_in_dim(steps, (self.outer, len(steps), self.inner), [1]).ravel()
        otherwise = jnp.broadcast_to(lax.convert_element_type(otherwise, x.dtype), x.shape)
        return lax.select(lax.broadcast_in_dim(mask, x.shape, [self.axis]), x, otherwise)

    def _unfolded(self, x: Array) -> tuple[Array, int]:
        outer, inner = ([size] * (size > 1) for size in (self.outer, self.inner))
        shape = (*x.shape[: self.axis], *outer, -1, *inner, *x.shape[self.axis + 1 :])
        return jnp.reshape(x, shape), self.axis + len(outer)

    def _folded(self, x: Array, like: Array) -> Array:
        return x.reshape(*like.shape[: self.axis], -1, *like.shape[self.axis + 1 :])


@dataclass(frozen=True)
class Whole:
    """An array that is computed in full, because the edit is no longer confined in time."""

    clean: Array
    value: Array
    reached_by: Bool[np.ndarray, " frame"]


@dataclass(frozen=True)
class Edited:
    """The clean array, and for each edited frame a patch: the time steps that it can reach.

    `patches` is laid out as `clean`, with the patches one after another in place of time. They may
    overlap. Each holds the effect of all edits, so they agree where they do.
    """

    clean: Array
    patches: Array
    timeline: Timeline
    frames: Int[Array, " N"]
    reach: Reach

    @property
    def length(self) -> int:
        return self.reach.shape[1]

    @property
    def reached_by(self) -> Bool[np.ndarray, " frame"]:
        return np.asarray(self.reach.any(axis=1))

    @property
    def value(self) -> Array:
        return self.read(jnp.arange(self.length))

    def read(self, steps: Int[Array, " count"], fill: Any = None) -> Array:
        """The edited array at these time steps, with `fill` beyond its ends."""
        holds = steps[:, None] == patch_steps(self.reach, self.frames).ravel()
        patched = _pick(self.timeline, self.patches, holds & (jnp.cumsum(holds, axis=1) == 1))
        x = self.timeline.where(holds.any(axis=1), patched, self.timeline.take(self.clean, steps))
        if fill is None:
            return x
        return self.timeline.where((steps >= 0) & (steps < self.length), x, fill)

    def widened(self, reach: Reach) -> Edited:
        if np.array_equal(reach, self.reach):
            return self
        return replace(
            self, reach=reach, patches=self.read(patch_steps(reach, self.frames).ravel())
        )

    def refined(self, inner: int = 1) -> Edited:
        """The same arrays, counted in shorter steps: each of `inner` places on the axis."""
        reach = self.reach.repeat(self.timeline.inner // inner, axis=1)
        return replace(self, reach=reach, timeline=self.timeline._replace(inner=inner))

    def coarsened(self, length: int) -> Edited:
        """The same arrays, counted in only so many steps. The patches grow to whole steps."""
        factor = self.length // length
        reach = np.asarray(self.reach.reshape(-1, length, factor).any(axis=2))
        timeline = self.timeline._replace(inner=self.timeline.inner * factor)
        return replace(self.widened(reach.repeat(factor, axis=1)), reach=reach, timeline=timeline)


Changed = Edited | Whole


def edit(clip: Array, frames: Int[Array, " N"], pixels: Array) -> Edited:
    """`clip` with these frames replaced. Frame -1 stands for none."""
    # An empty place edits frame 0 to what it is anyway, so that every patch holds true values.
    timeline, stand_ins = Timeline(0), jnp.maximum(frames, 0)
    holds = stand_ins[:, None] == frames
    pixels = timeline.where(holds.any(axis=1), _pick(timeline, pixels, holds), clip[:1])
    return Edited(clip, pixels, timeline, stand_ins, np.eye(len(clip), dtype=bool))


def clean_of(x: Any) -> Any:
    return x.clean if isinstance(x, Changed) else x


def value_of(x: Any) -> Any:
    return x.value if isinstance(x, Changed) else x


def is_narrow(reach: Reach, frames: Array) -> bool:
    steps = len(frames) * _covers(reach).shape[1]
    return bool(reach.any()) and steps <= _WIDEST_SHARE * reach.shape[1]


def patch_steps(reach: Reach, frames: Array) -> Int[Array, "N width"]:
    return jnp.take(_covers(reach).astype(np.int32), frames, axis=0, mode="clip")


def _covers(reach: Reach) -> Int[np.ndarray, "frame width"]:
    """For each frame, steps that cover its reach: equally many, and inside the clip.

    They are consecutive, unless most would then be idle, as when a roll joins the clip's two ends.
    """
    length, count = reach.shape[1], reach.sum(axis=1).max()
    first, end = reach.argmax(axis=1), length - reach[:, ::-1].argmax(axis=1)
    width = np.max(end - first, where=reach.any(axis=1), initial=0)
    if width > 2 * count:
        return np.argsort(~reach, axis=1, kind="stable")[:, :count]
    return np.minimum(first, length - width)[:, None] + np.arange(width)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _pick(timeline: Timeline, x: Array, one_hot: Bool[Array, "count step"]) -> Array:
    return timeline.take(x, one_hot.argmax(axis=1))


@_pick.defjvp
def _pick_jvp(timeline: Timeline, primals: Any, tangents: Any) -> tuple[Array, Any]:
    """A product, because a gather's gradient is a scatter: slow on the CPU."""
    (x, one_hot), (dx, _) = primals, tangents
    y = _pick(timeline, x, one_hot)
    return y, np.zeros(y.shape, dx.dtype) if dx.dtype != x.dtype else timeline.mix(dx, one_hot)
