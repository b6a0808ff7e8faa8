"""The temporal cone: recomputing only the time steps that a few edited frames can reach."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from sva_jax.rewrite.cpu.window import Window

# Past this share of the time steps, picking them out costs more than it saves.
_WIDEST_SHARE = 0.85


@dataclass(frozen=True)
class Edited:
    """One clip's activations after an edit: the clean ones, and a patch for each edited frame.

    Patches may overlap. Each holds the effect of all edits, so they agree where they do.
    """

    clean: Float[Array, "1 T H W C"]
    frames: Int[Array, " N"]
    reach: Bool[np.ndarray, "frame T"]  # the time steps that each frame of the clip can change
    patches: Float[Array, "N steps H W C"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.clean.shape

    def read(self, times: Int[Array, "rows steps"], fill: float = 0) -> Array:
        """The activations at these time steps, and `fill` beyond the clip's ends."""
        length = self.shape[1]
        patched_times = _times(self.reach, self.frames).ravel()
        holds = times[..., None] == patched_times
        first_holder = holds & (jnp.cumsum(holds, axis=-1) == 1)
        # A product, not a gather, whose gradient would be a scatter: slow on the CPU.
        patched = jnp.tensordot(
            first_holder.astype(self.patches.dtype),
            lax.collapse(self.patches, 0, 2),
            axes=1,
            precision=lax.Precision.HIGHEST,
        )
        per_step = (..., None, None, None)
        clean = self.clean[0].at[times].get(mode="clip", wrap_negative_indices=False)
        values = jnp.where(holds.any(axis=-1)[per_step], patched, clean)
        return jnp.where(((times >= 0) & (times < length))[per_step], values, fill)


Activations = Array | Edited


def edit(clip: Array, frames: Int[Array, " N"], pixels: Float[Array, "N H W C"]) -> Edited:
    """`clip` with these frames replaced. Frame -1 stands for none."""
    return Edited(clip[None], frames, np.eye(len(clip), dtype=bool), pixels[:, None])


def whole(x: Activations) -> Array:
    """All time steps as one array, for operations that mix them all."""
    return x.read(jnp.arange(x.shape[1])[None]) if isinstance(x, Edited) else x


def pointwise(function: Callable[..., Array], *inputs: Activations) -> Activations:
    """Applies a function that treats each time step alike and by itself."""
    edited = [x for x in inputs if isinstance(x, Edited)]
    if len(edited) < len(inputs) or not edited:
        return function(*map(whole, inputs))
    reach = np.any([x.reach for x in edited], axis=0)
    times = _times(reach, edited[0].frames)
    patches = [x.patches if np.array_equal(x.reach, reach) else x.read(times) for x in edited]
    clean = function(*(x.clean for x in edited))
    return replace(edited[0], clean=clean, reach=reach, patches=function(*patches))


def slide(
    operation: Callable[[Array, tuple[Window, ...]], Array],
    x: Activations,
    windows: tuple[Window, ...],
    fill: float,
) -> Activations:
    """Applies an operation that slides windows over (T, H, W), and pads with `fill`."""
    time, *space = windows
    if not isinstance(x, Edited) or time == Window(1):
        return pointwise(lambda x: operation(x, windows), x)
    padded = np.pad(x.reach, [(0, 0), time.padding])
    reach = np.lib.stride_tricks.sliding_window_view(padded, time.size, axis=1).any(axis=-1)
    reach = reach[:, :: time.stride]
    times = _times(reach, x.frames)
    if times.size > _WIDEST_SHARE * reach.shape[1]:
        return operation(whole(x), windows)
    first_inputs = times[:, :1] * time.stride - time.padding[0]
    inputs = x.read(first_inputs + jnp.arange(time.span(times.shape[1]))[None], fill)
    patches = operation(inputs, (time._replace(padding=(0, 0)), *space))
    return replace(x, clean=operation(x.clean, windows), reach=reach, patches=patches)


def take_steps(x: Activations, steps: Int[np.ndarray, " kept"]) -> Activations:
    """Keeps these time steps."""
    if not isinstance(x, Edited):
        return jnp.stack([x[:, step] for step in steps], axis=1)  # a gather's gradient is slow
    reach = x.reach[:, steps]
    patches = x.read(jnp.asarray(steps)[_times(reach, x.frames)])
    return replace(x, clean=whole(take_steps(x.clean, steps)), reach=reach, patches=patches)


def _times(reach: np.ndarray, frames: Array) -> Int[Array, "N steps"]:
    """The time steps of each patch: equally many, inside the clip, and covering all it reaches."""
    length = reach.shape[1]
    first, end = reach.argmax(axis=1), length - reach[:, ::-1].argmax(axis=1)
    steps = np.max(end - first, where=reach.any(axis=1), initial=1)
    times = np.minimum(first, length - steps)[:, None] + np.arange(steps)
    # An extra row, which frame -1 indexes: its patch lies outside the clip, where nothing reads it.
    return jnp.asarray(np.vstack([times, np.full(steps, -1)]), jnp.int32)[frames]
