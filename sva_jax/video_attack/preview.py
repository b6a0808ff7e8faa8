"""A video to show: the clean clip, the attacked one and their difference, side by side."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import av
import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from sva_jax.video_attack.showing import CHOSEN, PLAIN, gain_of, magnified, prediction_text

_SIDE, _GAP, _TOP, _BOTTOM = 320, 16, 64, 80
_SIZE = 3 * _SIDE + 4 * _GAP, _TOP + _SIDE + _BOTTOM  # even, as 4:2:0 needs
_RATE, _HELD, _HELD_IF_CHOSEN = 25, 3, 10  # a second's pictures, and how many show one frame
_INK, _GREY = "#1c2126", "#55606a"
_BT709, _BT601, _LIMITED_RANGE = 1, 6, 1  # FFmpeg's numbers

Slides = Iterator[tuple[Image.Image, int]]  # each with the number of pictures for which it stays


def slides(record: dict[str, Any], clean: np.ndarray, attacked: np.ndarray) -> Slides:
    """One for each frame of the clip. `record` is result.json's content."""
    is_changed = (clean != attacked).any(axis=(1, 2, 3))  # a video's frame can be sampled twice
    is_changed[record["frames"]] = True
    backdrop = _backdrop(record, is_changed)
    for frame, pair in enumerate(zip(clean, attacked, strict=True)):
        draw = ImageDraw.Draw(slide := backdrop.copy())
        for column, pixels in enumerate([*pair, magnified(*pair, gain_of(record))]):
            picture = Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
            slide.paste(picture, (_left(column), _TOP))
            if column and is_changed[frame]:
                box = _left(column) - 5, _TOP - 5, _left(column) + _SIDE + 4, _TOP + _SIDE + 4
                draw.rectangle(box, outline=CHOSEN, width=5)
        left, top, right, bottom = _tick(frame, len(clean))
        draw.rectangle((left, top - 4, right, bottom + 4), CHOSEN if is_changed[frame] else _INK)
        place = f"Frame {frame}" + ", attacked" * bool(is_changed[frame])
        draw.text((_GAP, _SIZE[1] - 30), place, CHOSEN if is_changed[frame] else _INK, _font(16))
        yield slide, _HELD_IF_CHOSEN if is_changed[frame] else _HELD


def write_mp4(path: Path, shown: Slides) -> None:
    """H.264 in 4:2:0 with its index first, which is what browsers and slide programs play."""
    options = {"movflags": "+faststart"}
    with av.open(str(path.absolute()), "w", "mp4", container_options=options) as container:
        stream = container.add_stream("libx264", _RATE, {"crf": "16", "preset": "veryfast"})
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = *_SIZE, "yuv420p"
        codec.colorspace, codec.color_range = _BT601, _LIMITED_RANGE  # as PyAV converts
        codec.color_primaries = codec.color_trc = _BT709
        number = 0
        for slide, held in shown:
            frame = av.VideoFrame.from_ndarray(np.asarray(slide), "rgb24").reformat(
                format="yuv420p"
            )
            for frame.pts in range(number, number + held):
                container.mux(stream.encode(frame))
            number += held
        container.mux(stream.encode(None))


def write_gif(path: Path, shown: Slides) -> None:
    """For pages that play no video, such as a README."""
    (first, *others), held = zip(*shown, strict=True)
    times = [1000 * count // _RATE for count in held]
    first.save(path, "GIF", save_all=True, append_images=others, duration=times, loop=0)


def _backdrop(record: dict[str, Any], is_changed: np.ndarray) -> Image.Image:
    draw = ImageDraw.Draw(backdrop := Image.new("RGB", _SIZE, "white"))
    levels, gain = record["largest_change_in_levels"], gain_of(record)
    chosen = f"{len(record['frames'])} of {len(is_changed)} frames, by at most {levels}/255"
    headings = [
        ("Clean", prediction_text(record, "clean", _fitted), _INK),
        (
            f"Attacked: {record['outcome']}",
            prediction_text(record, "adversarial", _fitted),
            CHOSEN if record["success"] else _INK,
        ),
        (f"Change \N{MULTIPLICATION SIGN} {gain}", chosen, _INK),
    ]
    for column, (title, line, colour) in enumerate(headings):
        draw.text((_left(column), 8), title, _GREY, _font(16))
        draw.text((_left(column), 30), line, colour, _font(18))
    for frame, is_chosen in enumerate(is_changed):
        draw.rectangle(_tick(frame, len(is_changed)), CHOSEN if is_chosen else PLAIN)
    notice = "A lossy preview. The evidence is adversarial.mkv."
    draw.text((_SIZE[0] - _GAP, _SIZE[1] - 30), notice, _GREY, _font(16), anchor="ra")
    return backdrop


def _left(column: int) -> int:
    return _GAP + column * (_SIDE + _GAP)


def _tick(frame: int, length: int) -> tuple[float, float, float, float]:
    """A frame's box on the timeline."""
    width, top = (_SIZE[0] - 2 * _GAP) / length, _TOP + _SIDE + 20
    return _GAP + frame * width, top, _GAP + (frame + 0.9) * width, top + 12


def _fitted(name: str) -> str:
    """A class name, cut to leave room for its probability."""
    text = " ".join(name.encode(errors="replace").decode().split())[:100]
    while _font(18).getlength(text) > _SIDE - 90:
        text = text[:-2] + "\N{HORIZONTAL ELLIPSIS}"
    return text


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(findfont("DejaVu Sans")), size)  # which Matplotlib brings
