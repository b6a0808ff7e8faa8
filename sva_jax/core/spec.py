"""How a video becomes the clip that a model takes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Int

MOST_CLIP_VALUES = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class ClipSpec:
    """Which frames to take from a video, and how to scale and crop them.

    Attributes:
        num_frames: The clip's length, T.
        stride: The distance between sampled frames.
        resize: The short side after scaling, or an exact (height, width).
        crop: The side of the square centre crop.
        antialias: Whether shrinking averages over all source pixels, as a player does.
        frame_rate: If given, `stride` counts frames at this rate, whatever the video's own.
        decode_size: If given, a (height, width) that frames are scaled to before `resize`.
        sampling: "centre" takes frames from the middle of the video, spread evenly over it when it
            is too short. "spread" takes the middle of each of T equal parts of the video, whatever
            the stride. "authors" is the paper's rule: frame i is 1 + i * (length // T).
    """

    num_frames: int = 32
    stride: int = 2
    resize: int | tuple[int, int] = 256
    crop: int = 224
    antialias: bool = True
    frame_rate: float | None = None
    decode_size: tuple[int, int] | None = None
    sampling: Literal["centre", "spread", "authors"] = "centre"

    def __post_init__(self) -> None:
        for name in ("num_frames", "stride", "resize", "crop", "decode_size"):
            value = getattr(self, name)
            if isinstance(value, list):  # as JSON and TOML give it
                object.__setattr__(self, name, tuple(value))
            if value is not None and (np.asarray(value).dtype.kind != "i" or np.min(value) < 1):
                raise ValueError(f"A clip's {name} must be whole and at least 1, but is {value}.")
        if np.min(self.resize) < self.crop:
            raise ValueError(f"A crop of {self.crop} does not fit frames resized to {self.resize}.")
        if self.frame_rate is not None and not self.frame_rate > 0:
            raise ValueError(f"A clip's frame_rate must be positive, but is {self.frame_rate}.")
        if self.sampling not in ("centre", "spread", "authors"):
            raise ValueError(f"Sampling is 'centre', 'spread' or 'authors', not {self.sampling!r}.")
        if self.num_frames * self.crop**2 * 3 > MOST_CLIP_VALUES:
            raise ValueError(f"A clip of shape {self.shape} is past the limit of 2^31 values.")

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return (self.num_frames, self.crop, self.crop, 3)

    def source_frames(self, length: int, frame_rate: float | None = None) -> Int[np.ndarray, " T"]:
        """The numbers, from 0, of the frames to take from a video of `length` frames."""
        steps = np.arange(self.num_frames)
        if self.sampling == "authors":
            return np.minimum(1 + steps * (length // self.num_frames), length - 1)
        if self.sampling == "spread":
            return (2 * steps + 1) * length // (2 * self.num_frames)
        if self.is_short(length, frame_rate):
            return np.linspace(0, length - 1, self.num_frames).round().astype(int)
        offsets = self._offsets(frame_rate)
        return offsets + (length - 1 - offsets[-1]) // 2

    def is_short(self, length: int, frame_rate: float | None = None) -> bool:
        """Whether a video has too few frames to be sampled as the model expects."""
        if self.sampling == "spread":
            return length < self.num_frames
        last = self.num_frames if self.sampling == "authors" else self._offsets(frame_rate)[-1]
        return bool(length <= last)

    def _offsets(self, frame_rate: float | None) -> np.ndarray:
        pace = frame_rate / self.frame_rate if frame_rate and self.frame_rate else 1
        return np.floor(np.arange(self.num_frames) * self.stride * pace + 1e-6).astype(int)

    def resized(self, height: int, width: float) -> tuple[int, int]:
        """The size, before cropping, of a picture that is displayed at this size."""
        if isinstance(self.resize, tuple):
            return self.resize
        height_, width_ = self.decode_size or (height, width)
        scale = self.resize / min(height_, width_)
        return round(height_ * scale), round(width_ * scale)

    def crop_corner(self, resized: tuple[int, int]) -> tuple[int, ...]:
        """The crop's top and left, rounded as torchvision's centre crop rounds them."""
        return tuple(round((side - self.crop) / 2) for side in resized)
