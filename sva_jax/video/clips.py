"""From video files to clips, and back."""

import itertools
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import UInt8

from sva_jax.core.spec import ClipSpec
from sva_jax.files import PathLike, staged
from sva_jax.video import decoding
from sva_jax.video.sampling import Footage, SampledClip

DEFAULT_FRAME_RATE = 25
_CONTAINERS = {".mkv": "matroska", ".avi": "avi", ".mp4": "mp4"}


def read_clip(path: PathLike, spec: ClipSpec) -> UInt8[np.ndarray, "T H W 3"]:
    """The clip that `spec` describes, upright and in RGB. Only its own frames are ever held."""
    if not isinstance(spec, ClipSpec):
        raise TypeError(f"Reading a clip needs a ClipSpec, such as model.spec, but got {spec!r}.")
    return sample_clips(Path(path), [spec])[0].clip


def sample_clips(
    path: Path, specs: Sequence[ClipSpec], *, keep_pictures: bool = False
) -> list[SampledClip]:
    """One clip for each spec, from one decoding."""
    # Only decoding tells the true length. A good guess saves decoding twice.
    length = max(decoding.likely_length(path), 1)
    for _ in range(2):
        clips, decoded = _decode(path, specs, length, keep_pictures)
        if decoded == length:
            return clips
        length = decoded
    raise ValueError(f"{path} changed while it was being read.")


def _decode(
    path: Path, specs: Sequence[ClipSpec], length: int, keep_pictures: bool
) -> tuple[list[SampledClip], int]:
    """The clips, supposing that the video has this length, and its true length."""
    with decoding.open_video(path) as stream:
        rate = float(stream.average_rate or stream.guessed_rate or 0) or None
        codec = stream.codec_context
        size = codec.height, codec.width * float(stream.sample_aspect_ratio or 1)
        footage = Footage(length, size, rate, partial(decoding.pictures, path.absolute()))
        clips = [SampledClip(spec, footage, keep_pictures=keep_pictures) for spec in specs]
        wanted, decoded = {number for clip in clips for number in clip.source_frames.tolist()}, 0
        for frame in decoding.frames(stream):
            if decoded in wanted:
                picture = decoding.picture(frame, stream)
                for clip in clips:
                    clip.add(decoded, picture)
            decoded += 1
    if decoded == 0:
        raise ValueError(f"{path} has no frame that can be decoded.")
    return clips, decoded


def write_clip(path: PathLike, clip: ArrayLike, *, frame_rate: float = DEFAULT_FRAME_RATE) -> None:
    """Saves a uint8 (T, H, W, 3) clip losslessly, as FFV1. An existing file is replaced."""
    write_footage(path, Footage.of(checked_clip(clip), frame_rate))


def write_footage(path: PathLike, footage: Footage) -> None:
    path, pictures = Path(path), footage.pictures()
    if (container_name := _CONTAINERS.get(path.suffix.lower())) is None:
        raise ValueError(f"A lossless video's name ends in {', '.join(_CONTAINERS)}; got {path}.")
    first = next(pictures)
    with staged(path) as draft, av.open(str(draft.absolute()), "w", container_name) as container:
        stream = container.add_stream("ffv1", as_fraction(footage.frame_rate or DEFAULT_FRAME_RATE))
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *first.pixels.shape[:2], "bgr0"
        codec.thread_type, codec.thread_count = "AUTO", 0
        if first.pixel_aspect != 1:
            stream.sample_aspect_ratio = codec.sample_aspect_ratio = as_fraction(first.pixel_aspect)
        for pixels, _ in itertools.chain([first], pictures):
            if pixels.shape != first.pixels.shape:
                raise ValueError("The video's frames change size, so it cannot be saved unaltered.")
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def checked_clip(clip: ArrayLike) -> UInt8[np.ndarray, "T H W 3"]:
    clip = np.asarray(clip)
    if clip.dtype != np.uint8 or clip.ndim != 4 or clip.shape[-1] != 3 or not clip.size:
        raise ValueError(f"A clip to encode is uint8 (T, H, W, 3), not {clip.dtype} {clip.shape}.")
    return clip


def as_fraction(ratio: float) -> Fraction:
    return Fraction(ratio).limit_denominator(1001)
