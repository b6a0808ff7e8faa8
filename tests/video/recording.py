"""Makes video files as cameras, browsers and converters do."""

from fractions import Fraction

import av
import numpy as np


def noise(length, size=16, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (length, size, size, 3), np.uint8)


def record(path, frames, codec="ffv1", *, rate=30, stamps=None, sound=None, options=None, **tags):
    """`stamps` are in milliseconds, `sound` is (a codec, seconds), and `tags` go to the encoder."""
    with av.open(str(path), "w", container_options=options) as file:
        stream = file.add_stream(codec, rate, width=frames.shape[2], height=frames.shape[1])
        tick = 1 / Fraction(rate) if stamps is None else Fraction(1, 1000)
        for name, value in {"pix_fmt": "yuv420p", "time_base": tick, **tags}.items():
            setattr(stream.codec_context, name, value)
        stamps, packets = range(len(frames)) if stamps is None else stamps, []
        if sound:
            track = file.add_stream(sound[0], 48000, layout="mono")
            tone = 9000 * np.sin(np.arange(int(48000 * sound[1])) / 9)
            for start in range(0, len(tone), 4800):
                part = tone[None, start : start + 4800].astype(np.int16)
                samples = av.AudioFrame.from_ndarray(part, layout="mono")
                samples.sample_rate, samples.pts = 48000, start + int(stamps[0] * tick * 48000)
                packets += track.encode(samples)
            packets += track.encode()
        for pixels, stamp in zip(frames, stamps, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = int(stamp), tick
            packets += stream.encode(frame)
        file.mux(sorted([*packets, *stream.encode()], key=lambda p: p.dts * float(p.time_base)))
    return path


def remux(source, path, change=lambda number, packet: packet):
    """Copies the packets. `change` may replace one, or drop it with None."""
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        for number, packet in enumerate(p for p in old.demux(video=0) if p.size):
            if (packet := change(number, packet)) is not None:
                packet.stream = stream
                new.mux(packet)
    return path


def sound_of(path):
    """Its samples, and by how many seconds they start after the first frame."""
    with av.open(str(path)) as file:
        frames = list(file.decode(video=0, audio=0))
    sound = [frame for frame in frames if isinstance(frame, av.AudioFrame)]
    first = next(frame for frame in frames if isinstance(frame, av.VideoFrame))
    return np.hstack([frame.to_ndarray() for frame in sound]), sound[0].time - first.time
