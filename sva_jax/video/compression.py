"""What H.264 makes of a video."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar

import av
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray, UInt8

from sva_jax.core.pixels import from_unit_range, to_unit_range
from sva_jax.core.shapes import Clip
from sva_jax.defences.defence import Defence
from sva_jax.video.pictures import Picture
from sva_jax.video.sampling import Footage
from sva_jax.video.timing import DEFAULT_FRAME_RATE
from sva_jax.video.writing import checked_clip

MOST_CRF = 51


@dataclass(frozen=True)
class H264(Defence):
    """`compress` as a defence. The real encoder runs in every pass, on the host."""

    crf: int = 23
    calls_host: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _check_crf(self.crf)

    def __call__(self, clip: Clip, *key: PRNGKeyArray) -> Clip:
        levels = from_unit_range(jnp.clip(clip, 0, 1), np.uint8)
        like = jax.ShapeDtypeStruct(levels.shape, levels.dtype)
        return to_unit_range(
            jax.pure_callback(self._encoded, like, levels, vmap_method="sequential")
        )

    def smooth(self, clip: Clip) -> Clip:
        """A blur, so that the attack spends nothing on detail that the encoder would drop."""
        for axis in (1, 2):
            ends = [(2, 2) if other == axis else (0, 0) for other in range(clip.ndim)]
            padded, size = jnp.pad(clip, ends, mode="edge"), clip.shape[axis]
            parts = (jax.lax.slice_in_dim(padded, i, i + size, axis=axis) for i in range(5))
            clip = sum(w / 16 * part for w, part in zip((1, 4, 6, 4, 1), parts, strict=True))  # type: ignore[assignment]
        return clip

    def _encoded(self, levels: ArrayLike) -> np.ndarray:
        return compress(np.asarray(levels), self.crf)


def compress(
    clip: ArrayLike, crf: int, *, frame_rate: float = DEFAULT_FRAME_RATE
) -> UInt8[np.ndarray, "T H W 3"]:
    """A uint8 clip after x264 with its default preset, in 4:2:0. A higher CRF loses more."""
    footage = compressed(Footage.of(checked_clip(clip), frame_rate), crf)
    return np.stack([picture.pixels for picture in footage.pictures()])


def compressed(footage: Footage, crf: int) -> Footage:
    _check_crf(crf)
    rate = footage.timing.frame_rate.limit_denominator(1001)
    return replace(footage, pictures=lambda: _round_trip(footage.pictures(), rate, int(crf)))


def _check_crf(crf: int) -> None:
    if crf not in range(MOST_CRF + 1):
        raise ValueError(f"H.264's CRF is a whole number from 0 to {MOST_CRF}, not {crf!r}.")


def _round_trip(pictures: Iterator[Picture], rate: Fraction, crf: int) -> Iterator[Picture]:
    first = next(pictures)
    height, width, _ = first.pixels.shape
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.height, encoder.width = height + height % 2, width + width % 2  # as 4:2:0 needs
    encoder.pix_fmt, encoder.framerate, encoder.time_base = "yuv420p", rate, 1 / rate
    # Otherwise x264's output depends on its threads and, under AVX-512, on what was in memory.
    encoder.options = {"crf": str(crf), "x264-params": "cpu-independent=1"}
    encoder.thread_count = 1

    def frames() -> Iterator[av.VideoFrame | None]:
        for number, picture in enumerate(itertools.chain([first], pictures)):
            even = np.pad(picture.pixels, [(0, height % 2), (0, width % 2), (0, 0)], mode="edge")
            frame = av.VideoFrame.from_ndarray(even, format="rgb24")
            frame.pts = number
            yield frame
        yield None

    packets = (packet for frame in frames() for packet in encoder.encode(frame))
    for packet in itertools.chain(packets, [None]):
        for frame in decoder.decode(packet):  # type: ignore[union-attr]
            yield first._replace(pixels=frame.to_ndarray(format="rgb24")[:height, :width])
