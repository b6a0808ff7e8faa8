"""From a video's pictures to the clip that a `ClipSpec` describes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from sva_jax.core.spec import ClipSpec
from sva_jax.data.resize import plan_resize


class Picture(NamedTuple):
    """An upright RGB frame, whose pixels are `pixel_aspect` times as wide as they are high."""

    pixels: UInt8[np.ndarray, "H W 3"]
    pixel_aspect: float = 1


class SampledClip:
    """A clip and where its frames come from. It fills as the video's pictures are added."""

    def __init__(
        self, spec: ClipSpec, length: int, size: tuple[float, float], frame_rate: float | None
    ) -> None:
        """For a video of `length` frames, displayed at `size`."""
        self._spec = spec
        self._is_the_clip = (length, *size) == spec.shape[:3]
        self.source_length = length
        self.is_short = not self._is_the_clip and spec.is_short(length, frame_rate)
        self.source_frames = (  # each frame's number in the video, from 0
            np.arange(length) if self._is_the_clip else spec.source_frames(length, frame_rate)
        )
        self.clip = np.empty(spec.shape, np.uint8)

    def add(self, number: int, picture: Picture) -> None:
        if not (places := self.source_frames == number).any():
            return
        pixels = picture.pixels
        if not self._is_the_clip:
            resize = plan_resize(self._spec, *pixels.shape[:2], picture.pixel_aspect)
            pixels = resize(pixels).round()
        self.clip[places] = pixels


def sample_frames(frames: Sequence[np.ndarray] | np.ndarray, spec: ClipSpec) -> SampledClip:
    """The clip of a video that is already in memory, as uint8 frames."""
    if len(frames) == 0 or frames[0].dtype != np.uint8 or frames[0].shape[2:] != (3,):
        raise ValueError("A video must be one or more uint8 frames of shape (H, W, 3).")
    sampled = SampledClip(spec, len(frames), frames[0].shape[:2], None)
    for number in np.unique(sampled.source_frames):
        sampled.add(number, Picture(frames[number]))
    return sampled
