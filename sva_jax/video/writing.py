"""Saves clips and videos without loss."""

import heapq
import itertools
from collections.abc import Iterator
from fractions import Fraction

import av
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import UInt8

from sva_jax.files import PathLike, local_path, staged
from sva_jax.video.pictures import Picture
from sva_jax.video.sampling import Footage
from sva_jax.video.sound import add_sound
from sva_jax.video.timing import DEFAULT_FRAME_RATE, Timing

_CONTAINERS = {".mkv": "matroska", ".avi": "avi", ".mp4": "mp4"}
_MILLISECOND = Fraction(1, 1000)


def write_clip(path: PathLike, clip: ArrayLike, *, frame_rate: float = DEFAULT_FRAME_RATE) -> None:
    """Saves a uint8 (T, H, W, 3) clip losslessly, as FFV1. An existing file is replaced."""
    write_footage(path, Footage.of(checked_clip(clip), frame_rate))


def checked_clip(clip: ArrayLike) -> UInt8[np.ndarray, "T H W 3"]:
    clip = np.asarray(clip)
    if clip.dtype != np.uint8 or clip.ndim != 4 or clip.shape[-1] != 3 or not clip.size:
        raise ValueError(f"A clip to encode is uint8 (T, H, W, 3), not {clip.dtype} {clip.shape}.")
    return clip


def write_footage(path: PathLike, footage: Footage) -> None:
    """With its timing and its sound."""
    path, pictures, timing = local_path(path), footage.pictures(), footage.timing
    if (container_name := _CONTAINERS.get(path.suffix.lower())) is None:
        raise ValueError(f"A lossless video's name ends in {', '.join(_CONTAINERS)}; got {path}.")
    first, (tick, stamps) = next(pictures), _clock(timing, container_name)
    # Or sound that starts early would move the frames, which AVI then rounds to other times.
    options = {"avoid_negative_ts": "disabled"} if container_name == "avi" else {}
    with (
        staged(path) as draft,
        av.open(str(draft.absolute()), "w", container_name, container_options=options) as container,
    ):
        stream = container.add_stream("ffv1", timing.frame_rate.limit_denominator(1001))
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *first.pixels.shape[:2], "bgr0"
        codec.thread_type, codec.thread_count = "SLICE", 0
        stream.time_base = codec.time_base = tick
        if first.pixel_aspect != 1:
            codec.sample_aspect_ratio = Fraction(first.pixel_aspect).limit_denominator(2**16)
        tracks = [_encoded(stream, itertools.chain([first], pictures), stamps, tick)]
        if footage.file:
            tracks += add_sound(container, footage.file, timing.start)
        for packet in heapq.merge(*tracks, key=lambda one: (one.dts or 0) * float(one.time_base)):
            container.mux(packet)


def _clock(timing: Timing, container_name: str) -> tuple[Fraction, list[int]]:
    """The unit of time and, in it, each frame's start and the last one's end."""
    rate, length = timing.frame_rate.limit_denominator(1001), len(timing.times)
    is_exact = np.array_equal(Timing.steady(length, rate).times, timing.times)
    if is_exact and container_name != "matroska":
        return 1 / rate, list(range(length + 1))
    return _MILLISECOND, [*timing.times.tolist(), timing.end]


def _encoded(
    stream: av.VideoStream, pictures: Iterator[Picture], stamps: list[int], tick: Fraction
) -> Iterator[av.Packet]:
    codec = stream.codec_context
    for (pixels, _), (start, end) in zip(pictures, itertools.pairwise(stamps), strict=True):
        if pixels.shape[:2] != (codec.height, codec.width):
            raise ValueError("The video's frames change size, so it cannot be saved unaltered.")
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
        frame.pts, frame.time_base = start, tick
        (packet,) = stream.encode(frame)  # FFV1 holds no frame back
        packet.duration = end - start
        yield packet
