"""From a video's pictures to the clip that a `ClipSpec` describes."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np

from sva_jax.core.spec import ClipSpec
from sva_jax.video.pictures import Picture
from sva_jax.video.resize import Resize, plan_resize
from sva_jax.video.timing import DEFAULT_FRAME_RATE, Timing

MOST_KEPT_VALUES = 2**30  # 32 frames of 4K are 0.8e9


@dataclass(frozen=True)
class Footage:
    """A whole video, which need not fit in memory."""

    timing: Timing
    size: tuple[float, float]  # as displayed
    pictures: Callable[[], Iterator[Picture]]  # starts again on each call
    file: Path | None = None  # which has its sound
    damage: str | None = None  # what to tell the user, after the video's name

    @classmethod
    def of(
        cls, frames: Sequence[np.ndarray] | np.ndarray, rate: float = DEFAULT_FRAME_RATE
    ) -> Footage:
        if len(frames) == 0 or frames[0].dtype != np.uint8 or frames[0].shape[2:] != (3,):
            raise ValueError("A video must be one or more uint8 frames of shape (H, W, 3).")
        timing = Timing.steady(len(frames), rate)
        return cls(timing, frames[0].shape[:2], lambda: map(Picture, frames))

    @property
    def length(self) -> int:
        return len(self.timing.times)

    def changed(self, changes: Mapping[int, Picture]) -> Footage:
        """With other pictures at these frame numbers."""

        def pictures() -> Iterator[Picture]:
            return (changes.get(number, own) for number, own in enumerate(self.pictures()))

        return replace(self, pictures=pictures)

    def sample(self, spec: ClipSpec, *, keep_pictures: bool = False) -> SampledClip:
        sampled = SampledClip(spec, self, keep_pictures=keep_pictures)
        for number, picture in zip(range(sampled.source_frames.max() + 1), self.pictures()):  # noqa: B905
            sampled.add(number, picture)
        return sampled


class SampledClip:
    """A clip and where its frames come from. It fills as the video's pictures are added."""

    def __init__(self, spec: ClipSpec, footage: Footage, *, keep_pictures: bool = False) -> None:
        self.spec, self.footage = spec, footage
        self._is_the_clip = (footage.length, *footage.size) == spec.shape[:3]
        self.source_frames: np.ndarray  # each frame's number in the video, from 0
        self.source_frames, self.is_short = (
            (np.arange(footage.length), False)
            if self._is_the_clip
            else footage.timing.frames_for(spec)
        )
        self.clip = np.empty(spec.shape, np.uint8)
        self.pictures: dict[int, Picture] | None = {} if keep_pictures else None
        count = len(set(self.source_frames))
        if keep_pictures and count * prod(footage.size) * 3 > MOST_KEPT_VALUES:
            raise ValueError(
                f"{count} frames of {footage.size[1]:.0f} x {footage.size[0]:.0f} are past the "
                "limit for a whole-video attack, 2^30 values. Attack the clip instead."
            )

    def moves_to(self, footage: Footage) -> bool:
        """Becomes a clip of `footage`, if that has it at the same frames."""
        other = SampledClip(self.spec, footage)
        self.footage, self.is_short = footage, other.is_short
        is_alike = self._is_the_clip == other._is_the_clip
        return is_alike and np.array_equal(self.source_frames, other.source_frames)

    def resize_of(self, picture: Picture) -> Resize:
        spec = self.spec
        if self._is_the_clip:
            spec = ClipSpec(num_frames=1, resize=(spec.crop, spec.crop), crop=spec.crop)
        return plan_resize(spec, *picture.pixels.shape[:2], picture.pixel_aspect)

    def add(self, number: int, picture: Picture) -> None:
        if (places := self.source_frames == number).any():
            is_ready = self._is_the_clip and picture.pixels.shape == self.spec.shape[1:]
            pixels = picture.pixels
            self.clip[places] = pixels if is_ready else self.resize_of(picture)(pixels).round()
            if self.pictures is not None:
                self.pictures[number] = picture

    def clip_after(self, changes: Mapping[int, Picture]) -> np.ndarray:
        """The clip of `footage.changed(changes)`, without going through the video again."""
        changed = copy.copy(self)
        changed.clip, changed.pictures = self.clip.copy(), None
        for number, picture in changes.items():
            changed.add(number, picture)
        return changed.clip
