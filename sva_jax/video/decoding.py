"""Decodes a video file into the pictures that a player shows, in the order it shows them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.sidedata.sidedata import Type as SideData

from sva_jax.video.sampling import Picture

MOST_PIXELS = 8192 * 8192
_LEAST_SHARE = 0.95  # of the length that a file's header states

# Old files carry tags that are not UTF-8. PyAV 19 ignores them by itself, and dropped the option.
_TAG_OPTIONS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)


@contextmanager
def open_video(path: Path) -> Iterator[av.VideoStream]:
    """The file's video stream. Any fault in reading it becomes an error that names the file."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no video file at {path}.")
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty.")
    # An absolute path cannot be taken for a URL, and a playlist may not reach the network.
    options = {"protocol_whitelist": "file"}
    try:
        with av.open(str(path.absolute()), container_options=options, **_TAG_OPTIONS) as container:
            yield _video_stream(container, path)
    except av.FFmpegError as error:
        raise ValueError(f"{path} is damaged or is not a video: {error.strerror}.") from error


def _video_stream(container: av.container.InputContainer, path: Path) -> av.VideoStream:
    cover_art = av.stream.Disposition.attached_pic
    streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
    if not streams or container.format.name == "tty":  # FFmpeg would draw a text file
        only = " It holds only audio." if container.streams.audio else ""
        raise ValueError(f"{path} has no video stream.{only}")
    stream = streams[0]
    if (codec := stream.codec_context) is None:
        raise ValueError(f"{path} uses a video codec that PyAV cannot decode.")
    if codec.width * codec.height > MOST_PIXELS:
        size = f"{codec.width} x {codec.height}"
        raise ValueError(f"{path} has frames of {size} pixels, past the limit of 8192 x 8192.")
    codec.thread_type = "AUTO"
    return stream


def frames(stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """Every frame in the decoder's order. Timestamps and seeking go wrong in real files."""
    return stream.container.decode(stream)  # type: ignore[attr-defined]


def pictures(path: Path) -> Iterator[Picture]:
    with open_video(path) as stream:
        yield from (picture(frame, stream) for frame in frames(stream))


def likely_length(path: Path) -> int:
    """The number of packets that should give a frame. Counting them needs no decoding.

    It refuses a file that is cut off, whose middle, and so whose clip, would be another one.
    """
    length, end, is_torn = 0, 0.0, False
    with open_video(path) as stream:
        container: Any = stream.container
        one_frame = 1 / (stream.guessed_rate or 1)
        for packet in container.demux():
            if packet.size and packet.pts is not None:
                duration = (packet.duration or 0) * packet.time_base or one_frame
                end = max(end, packet.pts * packet.time_base + duration)
            length += packet.stream is stream and packet.size > 0 and not packet.is_discard
            is_torn |= packet.is_corrupt
        # Whole files miscount their frames too. Matroska has no count, and drops a torn packet.
        share = length / stream.frames if is_torn and stream.frames else 1
        if "matroska" in container.format.name and container.duration:
            share = end * av.time_base / container.duration
    if share < _LEAST_SHARE:
        raise ValueError(
            f"{path} is cut off after about {float(share):.0%} of its length. To use what is left, "
            "copy it with ffmpeg -c copy."
        )
    return length


def picture(frame: av.VideoFrame, stream: av.VideoStream) -> Picture:
    """Applies the frame's colour matrix and range, and its display matrix."""
    pixels = frame.to_ndarray(format="rgb24")
    aspect = float(stream.sample_aspect_ratio or 1)
    if (display := frame.side_data.get(SideData.DISPLAYMATRIX)) is None:
        return Picture(pixels, aspect)
    # A stored (x, y) is shown at (a x + c y, b x + d y).
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(display), np.int32).reshape(3, 3).tolist()
    if abs(b) > abs(a):
        pixels, aspect, a, d = pixels.swapaxes(0, 1), 1 / aspect, c, b
    return Picture(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1], aspect)
