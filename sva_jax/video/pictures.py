"""From a decoded frame to the upright, standard-range RGB picture that a player shows."""

import threading
from functools import lru_cache
from typing import NamedTuple

import av
import numpy as np
from av.filter.graph import Graph
from av.sidedata.sidedata import Type as SideData
from av.video.reformatter import ColorTrc
from jaxtyping import UInt8

MOST_PIXELS = 8192 * 8192

_HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)  # PQ and HLG
_TO_SDR = "scale", "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"
# Matrices, by their numbers in ITU-T H.273.
_UNSPECIFIED, _RESERVED, _YCGCO, _LAST_MATRIX = 2, 3, 8, 17
_FROM_YCGCO = "colorspace", "iall=bt709:ispace=ycgco:all=bt709:fast=1"

_filtering = threading.Lock()


class Picture(NamedTuple):
    """An upright RGB frame, whose pixels are `pixel_aspect` times as wide as they are high."""

    pixels: UInt8[np.ndarray, "H W 3"]
    pixel_aspect: float = 1


def check_size(name: object, width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        size = f"{width} x {height}"
        raise ValueError(f"{name} has frames of {size} pixels, past the limit of 8192 x 8192.")


def as_shown(frame: av.VideoFrame, stream: av.VideoStream) -> Picture:
    """Applies the frame's colour tags and its display matrix."""
    try:
        pixels = _in_rgb(frame)
    except av.FFmpegError:
        raise ValueError(
            f"{stream.container.name} has colours that FFmpeg cannot convert (matrix "
            f"{frame.colorspace}, transfer {frame.color_trc} and primaries {frame.color_primaries} "
            "of ITU-T H.273). Convert it to BT.709, as with ffmpeg's zscale filter."
        ) from None
    aspect = float(stream.sample_aspect_ratio or 1)
    if (display := frame.side_data.get(SideData.DISPLAYMATRIX)) is None:
        return Picture(pixels, aspect)
    # A stored (x, y) is shown at (a x + c y, b x + d y).
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(display), np.int32).reshape(3, 3).tolist()
    if abs(b) > abs(a):
        pixels, aspect, a, d = pixels.swapaxes(0, 1), 1 / aspect, c, b
    return Picture(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1], aspect)


def _in_rgb(frame: av.VideoFrame) -> np.ndarray:
    if frame.colorspace == _RESERVED or frame.colorspace > _LAST_MATRIX:
        frame.colorspace = _UNSPECIFIED
    if frame.color_trc not in _HDR and frame.colorspace != _YCGCO:
        return frame.to_ndarray(format="rgb24")
    if frame.color_primaries in (0, _RESERVED):
        frame.color_primaries = _UNSPECIFIED
    conversion = _TO_SDR if frame.color_trc in _HDR else _FROM_YCGCO
    form = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
    form += f":colorspace={frame.colorspace}:range={frame.color_range}"
    with _filtering:
        graph = _graph(conversion, form, frame.color_trc, frame.color_primaries)
        graph.vpush(frame)
        return graph.vpull().to_ndarray()


@lru_cache(maxsize=8)
def _graph(conversion: tuple[str, str], form: str, *tags: int) -> Graph:
    """Kept for each kind of frame, because FFmpeg takes over a second to build an HDR table."""
    graph = Graph()
    filters = ("buffer", form), conversion, ("format", "rgb24"), ("buffersink",)
    graph.link_nodes(*(graph.add(*arguments) for arguments in filters)).configure()
    return graph
