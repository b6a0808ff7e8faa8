"""Carries a video's sound over to a new file."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
from av.container import OutputContainer

from sva_jax.video.decoding import open_file, packets


def add_sound(target: OutputContainer, source: Path, start: float) -> list[Iterator[av.Packet]]:
    """Adds each of the source's sound tracks, and gives their packets, `start` seconds earlier.

    A track is copied as it is or, where the new container cannot hold it, saved as plain samples.
    """
    tracks = []
    with open_file(source) as container:
        for own in container.streams.audio:
            if _can_copy(source, own.index, target.format.name):
                tracks.append(_copied(source, own.index, _add_copy(target, own), start))
            elif (codec := own.codec_context) and codec.rate:  # or no player has sound from it
                stream = target.add_stream("pcm_s24le", codec.rate, layout=codec.layout.name)
                tracks.append(_decoded(source, own.index, stream, start))
    return tracks


def _add_copy(target: OutputContainer, track: av.AudioStream) -> av.AudioStream:
    stream = target.add_stream_from_template(track, opaque=True)
    stream.metadata.update(track.metadata)
    return stream


def _can_copy(source: Path, index: int, container_name: str) -> bool:
    """Only trying tells: muxers refuse some codecs, and some files' timestamps."""
    with suppress(av.FFmpegError, ValueError):
        with open_file(source) as container, av.open(os.devnull, "w", container_name) as trial:
            stream = _add_copy(trial, container.streams[index])  # type: ignore[arg-type]
            trial.start_encoding()
            for packet in _copied(source, index, stream, 0):
                trial.mux(packet)
        return True
    return False


def _copied(source: Path, index: int, stream: av.AudioStream, start: float) -> Iterator[av.Packet]:
    with open_file(source) as container:
        for packet in packets(container, container.streams[index]):
            if packet.pts is not None:
                packet.pts = packet.dts = packet.pts - round(start / float(packet.time_base))
            packet.stream = stream
            yield packet


def _decoded(source: Path, index: int, stream: Any, start: float) -> Iterator[av.Packet]:
    earliest = None
    with open_file(source) as container:
        for packet in packets(container, container.streams[index]):
            with suppress(av.FFmpegError, ValueError):  # a player passes over a bad packet
                frames: Any = packet.decode()
                for frame in frames:
                    own = round(((frame.time or 0) - start) * frame.rate)
                    frame.pts = own if earliest is None else max(own, earliest)
                    frame.time_base = av.AVRational(1, frame.rate)
                    earliest = frame.pts + frame.samples
                    yield from stream.encode(frame)
    yield from stream.encode()
