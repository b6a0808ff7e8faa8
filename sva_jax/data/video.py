"""From video files to clips, and back."""

from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import UInt8

from sva_jax.core.spec import ClipSpec
from sva_jax.data import decoding
from sva_jax.data.sampling import SampledClip
from sva_jax.files import PathLike, staged

_CONTAINERS = {".mkv": "matroska", ".avi": "avi", ".mp4": "mp4"}


def read_clip(path: PathLike, spec: ClipSpec) -> UInt8[np.ndarray, "T H W 3"]:
    """The clip that `spec` describes, upright and in RGB. Only its own frames are ever held."""
    return sample_clip(path, spec).clip


def sample_clip(path: PathLike, spec: ClipSpec) -> SampledClip:
    """As `read_clip`, with where the frames came from."""
    if not isinstance(spec, ClipSpec):
        raise TypeError(f"Reading a clip needs a ClipSpec, such as model.spec, but got {spec!r}.")
    return sample_clips(Path(path), [spec])[0]


def sample_clips(path: Path, specs: Sequence[ClipSpec]) -> list[SampledClip]:
    """One clip for each spec, from one decoding."""
    # Only decoding tells the true length. A good guess saves decoding twice.
    length = max(decoding.likely_length(path), 1)
    for _ in range(2):
        clips, decoded = _decode(path, specs, length)
        if decoded == length:
            return clips
        length = decoded
    raise ValueError(f"{path} changed while it was being read.")


def _decode(path: Path, specs: Sequence[ClipSpec], length: int) -> tuple[list[SampledClip], int]:
    """The clips, supposing that the video has this length, and its true length."""
    with decoding.open_video(path) as stream:
        rate = float(stream.average_rate or stream.guessed_rate or 0) or None
        codec = stream.codec_context
        size = codec.height, codec.width * float(stream.sample_aspect_ratio or 1)
        clips = [SampledClip(spec, length, size, rate) for spec in specs]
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
