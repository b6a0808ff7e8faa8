"""One attack's outcome with the video that it came from, for measuring and saving."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from sva_jax.core.pixels import LEVELS, to_unit_range
from sva_jax.core.result import Result
from sva_jax.core.spec import ClipSpec
from sva_jax.files import PathLike
from sva_jax.video.compression import compress, compressed
from sva_jax.video.pictures import Picture
from sva_jax.video.sampling import Footage, SampledClip
from sva_jax.video.similarity import ssim
from sva_jax.video.writing import write_clip, write_footage


@dataclass(frozen=True)
class AttackedClip:
    """A clip in which a few frames have changed. `result` is in NumPy, without a batch axis."""

    result: Result
    sampled: SampledClip

    @property
    def frames(self) -> list[int]:
        """The chosen frames' places in the clip, in the order picked."""
        return [frame for frame in self.result.frames.tolist() if frame >= 0]

    @property
    def source_frames(self) -> list[int]:
        """The same frames' numbers in the video."""
        return self.sampled.source_frames[self.frames].tolist()

    @property
    def differences(self) -> np.ndarray:
        """The chosen frames' changes, in levels."""
        clean: Any = self.sampled.clip[self.frames]
        attacked = np.take(self.result.adversarial, self.frames, axis=0)
        if attacked.dtype == np.uint8:
            return np.subtract(attacked, clean, dtype=np.int16)
        return np.subtract(attacked, to_unit_range(clean), dtype=np.float64) * LEVELS

    @cached_property
    def ssim(self) -> float:
        """The mean over the frames that the attack could choose among. An unchanged one has 1."""
        before, after, length = self._frames_compared()
        return 1 - sum(1 - ssim(*pair) for pair in zip(before, after, strict=True)) / length

    def _frames_compared(self) -> tuple[Iterable[np.ndarray], Iterable[np.ndarray], int]:
        clean = self.sampled.clip[self.frames]
        return clean, clean + self.differences, len(self.sampled.clip)

    @property
    def scores(self) -> list[float]:
        """Finite, as JSON needs them."""
        return np.nan_to_num(self.result.scores).tolist()

    @property
    def size(self) -> int:
        """How many values the attack could choose among."""
        return self.sampled.clip.size

    def write(self, path: PathLike) -> None:
        write_clip(path, self.result.adversarial)

    def undone(self) -> Self:
        return replace(self, result=replace(self.result, adversarial=self.sampled.clip))  # type: ignore[arg-type]

    def after_h264(self, crf: int, spec: ClipSpec | None = None) -> np.ndarray:
        """What a model sees of it after H.264. Only a whole video can serve another spec."""
        return compress(self.result.adversarial, crf)

    def in_place_of(self, clean: SampledClip) -> np.ndarray:
        """What a model that would have seen `clean` sees now."""
        return np.asarray(self.result.adversarial)


@dataclass(frozen=True)
class AttackedVideo(AttackedClip):
    """A video in which a few frames have changed.

    Attributes:
        result: As the model sees it, in NumPy and without a batch axis. `adversarial` is the clip
            that the changed video gives. `frames` has each chosen frame's first place in the clip,
            and `mask` all its places.
        changes: The new pictures, by their numbers in the video, in the order picked.
    """

    changes: dict[int, Picture]

    @property
    def footage(self) -> Footage:
        # With the very pictures that were judged, whatever a second decoding would give.
        return self.sampled.footage.changed((self.sampled.pictures or {}) | self.changes)

    @property
    def differences(self) -> np.ndarray:
        """The changes in levels, at the video's size. Rounding can add a level to the clip's."""
        before = self.sampled.pictures or {}
        return np.array(
            [new.pixels.astype(np.int16) - before[n].pixels for n, new in self.changes.items()]
        )

    @property
    def size(self) -> int:
        return sum(picture.pixels.size for picture in (self.sampled.pictures or {}).values())

    def _frames_compared(self) -> tuple[Iterable[np.ndarray], Iterable[np.ndarray], int]:
        pictures = self.sampled.pictures or {}
        before = (pictures[number].pixels for number in self.changes)
        return before, (picture.pixels for picture in self.changes.values()), len(pictures)

    def write(self, path: PathLike) -> None:
        """Saves it losslessly, with the source's size, timing and sound."""
        write_footage(path, self.footage)

    def read_clip(self, spec: ClipSpec, *, crf: int | None = None) -> np.ndarray:
        """What a model with this spec sees of it, after H.264 if there is a CRF."""
        return (self.footage if crf is None else compressed(self.footage, crf)).sample(spec).clip

    def undone(self) -> Self:
        return replace(super().undone(), changes={})

    def after_h264(self, crf: int, spec: ClipSpec | None = None) -> np.ndarray:
        return self.read_clip(spec or self.sampled.spec, crf=crf)

    def in_place_of(self, clean: SampledClip) -> np.ndarray:
        return clean.clip_after(self.changes)
