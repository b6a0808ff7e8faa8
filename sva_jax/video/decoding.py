"""Decodes a video file into the frames that a player shows, in the order it shows them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np

from sva_jax.video.pictures import Picture, as_shown, check_size
from sva_jax.video.timing import DEFAULT_FRAME_RATE, Timing

_LONGEST_STEP = 10  # seconds. In a broadcast format, FFmpeg takes a longer one for a new clock.
_BY_SUFFIX_ALONE = 50  # FFmpeg's score for a format that the content does not confirm


@contextmanager
def open_video(path: Path) -> Iterator[av.VideoStream]:
    """The file's main video stream. Any fault in reading it becomes an error that names it."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no video file at {path}.")
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty.")
    try:
        with open_file(path) as container:
            yield _main_stream(container, path)
    except av.FFmpegError as error:
        raise ValueError(f"{path} is damaged or is not a video: {error.strerror}.") from error


def open_file(path: Path) -> av.container.InputContainer:
    # An absolute path cannot be taken for a URL, and a playlist may not reach the network.
    return av.open(str(path.absolute()), container_options={"protocol_whitelist": "file"})


def is_video(path: Path) -> bool:
    """By its content, whatever its name."""
    with suppress(ValueError, OSError), open_video(path) as stream:
        container: Any = stream.container
        return container.probe_score > _BY_SUFFIX_ALONE and "_pipe" not in container.format.name
    return False


def _main_stream(container: av.container.InputContainer, path: Path) -> av.VideoStream:
    cover_art = av.stream.Disposition.attached_pic
    streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
    if not streams or container.format.name == "tty":  # FFmpeg would draw a text file
        only = " It holds only audio." if container.streams.audio else ""
        raise ValueError(f"{path} has no video stream.{only}")
    best = container.streams.best("video")
    stream = next((stream for stream in streams if stream is best), streams[0])
    if (codec := stream.codec_context) is None:
        raise ValueError(f"{path} uses a video codec that PyAV cannot decode.")
    check_size(path, codec.width, codec.height)
    return stream


def packets(container: Any, *streams: av.stream.Stream) -> Iterator[av.Packet]:
    """As far as they can be read, which is as far as a player goes."""
    with suppress(av.InvalidDataError, av.EOFError):
        yield from (packet for packet in container.demux(*streams) if packet.size)


class Decoding:
    """One pass over a stream. It yields, for each frame, a function that makes its picture.

    A packet that does not decode is passed over, as a player does. What threads make of the frames
    around it can differ from run to run, so a damaged video needs `one_thread`.
    """

    def __init__(self, stream: av.VideoStream, *, one_thread: bool = False) -> None:
        self._stream = stream
        stream.codec_context.thread_type = "AUTO"
        stream.codec_context.thread_count = 1 if one_thread else 0
        self._shown_at: list[int | None] = []
        self._decoded_at: list[int | None] = []
        self._last_duration = 0
        self.faults = self.faults_at_end = 0

    def __iter__(self) -> Iterator[Callable[[], Picture]]:
        for packet in packets(self._stream.container, self._stream):
            yield from self._decode(packet)
        yield from self._decode(None)

    def _decode(self, packet: av.Packet | None) -> Iterator[Callable[[], Picture]]:
        try:
            frames = self._stream.decode(packet)
        except MemoryError:
            raise
        except av.FFmpegError:
            self.faults, self.faults_at_end = self.faults + 1, self.faults_at_end + 1
            return
        for frame in frames:
            self._shown_at.append(frame.pts)
            self._decoded_at.append(frame.dts)
            self._last_duration = frame.duration or 0
            self.faults += frame.is_corrupt
            if packet:
                self.faults_at_end = 0
            yield partial(as_shown, frame, self._stream)

    @property
    def length(self) -> int:
        return len(self._shown_at)

    def timing(self) -> Timing:
        """An AVI's frames have only their packets' times, which are out of order with B-frames."""

        def disorder(stamps: Sequence[int | None]) -> float:
            steps = np.diff(np.array(stamps, float))
            return np.inf if np.isnan(steps).all() else int((steps <= 0).sum())

        stamps = min(self._shown_at, self._decoded_at, key=disorder)
        return timing_of(self._stream, stamps, self._last_duration)


def timing_of(stream: av.VideoStream, stamps: Sequence[int | None], last_duration: int) -> Timing:
    may_jump = stream.container.format.flags & av.format.Flags.ts_discont.value
    rate: Any = stream.guessed_rate or DEFAULT_FRAME_RATE
    return Timing.from_stamps(
        stamps,
        Fraction(stream.time_base.numerator, stream.time_base.denominator),
        nominal_rate=Fraction(rate.numerator, rate.denominator),
        last_duration=last_duration,
        longest_step=_LONGEST_STEP if may_jump else np.inf,
    )


def pictures(path: Path, *, one_thread: bool = False) -> Iterator[Picture]:
    with open_video(path) as stream:
        yield from (picture() for picture in Decoding(stream, one_thread=one_thread))
