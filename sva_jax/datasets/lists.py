"""List files: a video or a folder of frames on each line, perhaps with its length and its label."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from sva_jax.core.classes import class_key
from sva_jax.datasets.finding import VIDEO_SUFFIXES
from sva_jax.datasets.text import (
    FILLER,
    MOST_LINES_ABOVE,
    SEPARATORS,
    Line,
    read_lines,
    whole_number,
)

_SUFFIX = "|".join(map(re.escape, VIDEO_SUFFIXES))
_FILE_AND_NUMBERS = re.compile(rf"(.+?(?:{_SUFFIX}))((?:[{FILLER}]+-?\d[\d.]*)*)", re.IGNORECASE)
_PATH_COLUMN = re.compile(r"(video|clip|file|frames?)?(path|name|file|filename|folder|dir)?s?")
_LABEL_COLUMN = re.compile(r"(class|label|category|action|target)(es|s|id|idx|index|number|\d+)?")
_LENGTH_COLUMN = re.compile(r"(n|num|total)?(frames?(count)?|count|length)")


class ListedVideo(NamedTuple):
    line: Line
    name: str
    numbers: list[int]
    length: int | None = None  # in frames, if a header says so


def read_video_list(path: Path, exists: Callable[[str], bool]) -> list[ListedVideo]:
    """Under a header, only the label is in `numbers`. `exists` tells a folder from a title."""
    lines = read_lines(path)
    for place, line in enumerate(lines[:MOST_LINES_ABOVE], 1):
        for separator in [*SEPARATORS, " "]:
            if lines[place:] and (header := _header(line, separator, lines[-1])):
                return [header.read(row) for row in lines[place:]]
    if not (listed := list(_without_header(lines, exists))):
        raise ValueError(f"{path} lists no video file and no folder of frames.")
    return listed


class _Header(NamedTuple):
    separator: str
    width: int
    path: int
    label: int
    length: int | None

    def cells(self, line: Line) -> list[str]:
        cells = line.cells(self.separator)
        if (spare := len(cells) - self.width) > 0:  # the path holds the separator
            path = slice(self.path, self.path + spare + 1)
            written = re.search(f"[{FILLER}]+".join(map(re.escape, cells[path])), line.text)
            cells[path] = [written[0] if written else ""]
        return cells + [""] * -spare

    def read(self, line: Line) -> ListedVideo:
        cells = self.cells(line)
        name, label = cells[self.path], whole_number(cells[self.label])
        if (match := _FILE_AND_NUMBERS.fullmatch(name)) and match[2]:
            raise line.error("it has more numbers than the header names. A clip has one label.")
        if not name or label is None:
            raise line.error("expected a path and one whole number as its label.")
        length = None if self.length is None else whole_number(cells[self.length])
        return ListedVideo(line, _tidy(name), [label], length)


def _header(line: Line, separator: str, example: Line) -> _Header | None:
    """Its columns, if this line names a path and a label that `example` has."""
    names = [class_key(cell) for cell in line.cells(separator)]
    if len(names) < 2 or len(example.cells(separator)) < 2:
        return None
    paths, labels, lengths = (
        [place for place, name in enumerate(names) if name and pattern.fullmatch(name)]
        for pattern in (_PATH_COLUMN, _LABEL_COLUMN, _LENGTH_COLUMN)
    )
    paths = [place for place in paths if place not in lengths]
    if not (paths and labels) or any(whole_number(name) is not None for name in names):
        return None
    cells = _Header(separator, len(names), paths[0], 0, None).cells(example)
    path = max(paths, key=lambda place: (cells[place].lower().endswith(VIDEO_SUFFIXES), -place))
    numbers = [place for place in labels if whole_number(cells[place]) is not None]
    if len(numbers) > 1:
        raise line.error("several columns hold labels, but a clip has one. Keep one of them.")
    if separator == " " and not numbers:  # a title, such as "Video class list"
        return None
    return _Header(separator, len(names), path, (numbers or labels)[0], next(iter(lengths), None))


def _without_header(lines: list[Line], exists: Callable[[str], bool]) -> Iterator[ListedVideo]:
    """Lines at the top that are unlike the last one, and name nothing that exists, are a title."""
    has_begun = False
    last = _entry(lines[-1], exists) if lines else None
    for place, line in enumerate(lines):
        entry = _entry(line, exists)
        names_a_file = re.search(rf"({_SUFFIX})\b", line.text, re.IGNORECASE)
        if not (has_begun or names_a_file or place >= MOST_LINES_ABOVE):
            is_like_last = entry and last and _form(entry) == _form(last) and entry.numbers
            if not (is_like_last or (entry and exists(entry.name))):
                continue
        has_begun = True
        if entry is None:
            raise line.error("expected a video's path, such as a/b.mp4, and then whole numbers.")
        yield entry


def _form(entry: ListedVideo) -> tuple[bool, int]:
    return entry.name.lower().endswith(VIDEO_SUFFIXES), len(entry.numbers)


def _entry(line: Line, exists: Callable[[str], bool]) -> ListedVideo | None:
    text = line.text.strip(FILLER)
    if match := _FILE_AND_NUMBERS.fullmatch(text):
        numbers = [whole_number(cell) for cell in re.findall(r"-?\d[\d.]*", match[2])]
        return None if None in numbers else ListedVideo(line, _tidy(match[1]), numbers)  # type: ignore[arg-type]
    if re.search(rf"({_SUFFIX})[{FILLER}]", text, re.IGNORECASE):
        return None
    # Without a suffix, only the disk tells whether a name such as "take 2" ends in a number.
    readings = [ListedVideo(line, _tidy(text), [])]
    while len(readings) < 9 and (parts := _last_number(text)):
        text, number = parts
        readings.append(ListedVideo(line, _tidy(text), [number, *readings[-1].numbers]))
    return next((entry for entry in readings[::-1] if exists(entry.name)), readings[-1])


def _last_number(text: str) -> tuple[str, int] | None:
    cut = max(map(text.rfind, FILLER))
    number = whole_number(text[cut + 1 :])
    return None if cut < 1 or number is None else (text[:cut].rstrip(FILLER), number)


def _tidy(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./").rstrip("/")
