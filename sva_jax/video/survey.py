"""What a video file's packets tell without decoding: its likely timing, and how much is there."""

import math
import re
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from sva_jax.video.decoding import open_video, packets, timing_of
from sva_jax.video.timing import Timing

_LEAST_SHARE = 0.95
_OVERHEAD = 1024  # bytes of headers, between packets or after them
_MATROSKA_SEGMENT = bytes.fromhex("18538067")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MXF = bytes.fromhex("060e2b34")
_UNKNOWN_AVI_LENGTH = 2**30  # what FFmpeg states when it writes to a pipe


class Survey(NamedTuple):
    timing: Timing
    share: float  # of the length that the file states
    is_torn: bool  # whether it ends within a packet, or FFmpeg passes over a part of it


@dataclass
class _Contents:
    """What the packets of all streams cover."""

    stamps: list[int | None] = field(default_factory=list)  # of the video's frames
    start: float = math.inf  # in seconds
    end: float = 0
    last_byte: int = 0
    widest_gap: int = 0  # in bytes
    is_torn: bool = False

    def add(self, packet: Any, is_frame: bool) -> None:
        stamp = packet.dts if packet.pts is None else packet.pts
        self.stamps += [stamp] * is_frame
        self.is_torn = packet.is_corrupt
        if stamp is not None:
            tick = float(packet.time_base)
            self.start = min(self.start, stamp * tick)
            self.end = max(self.end, (stamp + (packet.duration or 0)) * tick)
        if packet.pos:
            self.widest_gap = max(self.widest_gap, packet.pos - (self.last_byte or packet.pos))
            self.last_byte = packet.pos + packet.size


def check_whole(path: Path, share: float) -> None:
    """The middle of a video that is cut off, and so its clip, would be another one."""
    if share < _LEAST_SHARE:
        remedy = "" if path.is_dir() else " To use what is left, copy it with ffmpeg -c copy."
        raise ValueError(f"{path} is cut off after about {share:.0%} of its length.{remedy}")


def survey(path: Path) -> Survey:
    with open_video(path) as stream:
        indexed = _indexed_share(stream)  # before reading adds to the index
        found = _Contents()
        for packet in packets(stream.container):
            found.add(packet, packet.stream is stream and not packet.is_discard)
        stamps: Any = found.stamps or [None]
        timing = timing_of(stream, stamps if None in stamps else sorted(stamps), 0)

        # Whole files misstate their durations too, so one counts only if bytes are missing.
        size, stated_size = path.stat().st_size, _stated_size(path)
        share = min(size / stated_size, 1) if stated_size else 1
        skips_damage = stream.container.format.name.startswith(("matroska", "avi"))
        stops_early = skips_damage and size - found.last_byte > max(_OVERHEAD, size / 50)
        if stated_size == 0 or share < 1 or found.is_torn or stops_early:
            start = min(found.start, timing.start)
            end = timing.start + timing.end / 1000
            if share == 1:  # otherwise sound that is stored ahead, or a subtitle, would hide a cut
                end = max(end, found.end)
            if stated := _stated_duration(stream, start):
                share = min((end - start) / stated, 1)
    has_hole = skips_damage and found.widest_gap > _OVERHEAD and _lacks_frames(timing)
    return Survey(timing, min(indexed, share), found.is_torn or has_hole)


def _lacks_frames(timing: Timing) -> bool:
    steps = np.diff(timing.times, append=timing.end)
    return bool(steps.max() > 2.5 * np.median(steps))


def _indexed_share(stream: av.VideoStream) -> float:
    """Of the frames in an index that precedes them, as an MP4's may, how many are in the file."""
    entries, size = stream.index_entries, stream.container.size  # type: ignore[attr-defined]
    if not len(entries) or entries[len(entries) - 1].pos + entries[len(entries) - 1].size <= size:
        return 1
    return sum(entry.pos + entry.size <= size for entry in entries) / len(entries)


def _stated_duration(stream: av.VideoStream, start: float) -> float | None:
    container: Any = stream.container
    if container.format.name == "avi":  # FFmpeg shortens its duration to fit the bytes
        stated = stream.frames % _UNKNOWN_AVI_LENGTH * float(stream.time_base)
    elif container.duration_estimation_method == "bitrate":
        return None
    else:
        stated = (container.duration or 0) / av.time_base
    return stated - start if 0 < start < stated else stated  # most muxers count it from zero


def _stated_size(path: Path) -> float | None:
    """In bytes, from the header. It is 0 where only a duration can tell."""
    with path.open("rb") as file:
        head = file.read(2**12)
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return None if size == 2**32 - 1 else size + 8
    if found := re.search(re.escape(_MATROSKA_SEGMENT) + b"(.{8})", head[:128], re.DOTALL):
        width = 9 - found[1][0].bit_length()  # the first bit that is set ends the size's width
        unknown = 2 ** (7 * width) - 1
        size = int.from_bytes(found[1][:width]) & unknown
        return 0 if size == unknown else found.start(1) + width + size
    if (place := head.find(_ASF_FILE_PROPERTIES)) >= 0:
        return int.from_bytes(head[place + 40 : place + 48], "little") or None
    if head.startswith(b"FLV") and (found := re.search(b"filesize\0(.{8})", head, re.DOTALL)):
        return struct.unpack(">d", found[1])[0] or None
    return 0 if head.startswith(_MXF) else None
