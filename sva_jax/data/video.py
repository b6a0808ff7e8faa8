"""From video files to clips, and back."""

from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Int, UInt8

from sva_jax.core.spec import ClipSpec
from sva_jax.data import decoding
from sva_jax.data.resize import plan_resize
from sva_jax.files import PathLike, staged

_CONTAINERS = {".mkv": "matroska", ".avi": "avi", ".mp4": "mp4"}


class SampledClip(NamedTuple):
    clip: UInt8[np.ndarray, "T H W 3"]
    source_frames: Int[np.ndarray, " T"]  # each frame's number in the video, from 0
    source_length: int
    frame_rate: float | None  # the video's


def read_clip(path: PathLike, spec: ClipSpec) -> UInt8[np.ndarray, "T H W 3"]:
    """The clip that `spec` describes, upright and in RGB. Only its own frames are ever held."""
    return sample_clip(path, spec).clip


def sample_clip(path: PathLike, spec: ClipSpec) -> SampledClip:
    """As `read_clip`, with where the frames came from."""
    if not isinstance(spec, ClipSpec):
        raise TypeError(f"Reading a clip needs a ClipSpec, such as model.spec, but got {spec!r}.")
    path = Path(path)
    # Only decoding tells the true length. A good guess saves decoding twice.
    sampled = _sample(path, spec, decoding.likely_length(path))
    if isinstance(sampled, int):
        sampled = _sample(path, spec, sampled)
    if isinstance(sampled, int):
        raise ValueError(f"{path} changed while it was being read.")
    return sampled


def _sample(path: Path, spec: ClipSpec, length: int) -> SampledClip | int:
    """The clip if the video has this length, and otherwise its true length."""
    clip = np.empty(spec.shape, np.uint8)
    with decoding.open_video(path) as stream:
        rate = float(stream.average_rate or stream.guessed_rate or 0) or None
        is_clip = length == spec.num_frames and _has_size(stream, spec.crop)
        sources = np.arange(length) if is_clip else spec.source_frames(max(length, 1), rate)
        wanted, decoded = set(sources.tolist()), 0
        for frame in decoding.frames(stream):
            if decoded in wanted:
                picture = decoding.picture(frame, stream)
                clip[sources == decoded] = picture.pixels if is_clip else _fit(picture, spec)
            decoded += 1
    if decoded == 0:
        raise ValueError(f"{path} has no frame that can be decoded.")
    return SampledClip(clip, sources, length, rate) if decoded == length else decoded


def _has_size(stream: av.VideoStream, side: int) -> bool:
    codec = stream.codec_context
    return codec.width == codec.height == side and (stream.sample_aspect_ratio or 1) == 1


def _fit(picture: decoding.Picture, spec: ClipSpec) -> np.ndarray:
    resize = plan_resize(spec, *picture.pixels.shape[:2], picture.pixel_aspect)
    return resize(picture.pixels.astype(np.float32)).round()


def write_clip(path: PathLike, clip: ArrayLike, *, frame_rate: float = 25) -> None:
    """Saves a uint8 (T, H, W, 3) clip losslessly, as FFV1. An existing file is replaced."""
    path, clip = Path(path), np.asarray(clip)
    if clip.dtype != np.uint8 or clip.ndim != 4 or clip.shape[-1] != 3 or not clip.size:
        raise ValueError(f"A clip to save is uint8 (T, H, W, 3), not {clip.dtype} {clip.shape}.")
    if (container_name := _CONTAINERS.get(path.suffix.lower())) is None:
        raise ValueError(f"A lossless clip's name ends in {', '.join(_CONTAINERS)}; got {path}.")
    with staged(path) as draft, av.open(str(draft.absolute()), "w", container_name) as container:
        stream = container.add_stream("ffv1", Fraction(frame_rate).limit_denominator(1001))
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = *clip.shape[1:3], "bgr0"
        for pixels in clip:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
