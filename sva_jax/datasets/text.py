"""Split, list and mapping files, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from sva_jax.datasets.videos import VIDEO_SUFFIXES

MOST_BYTES = 200 * 2**20  # Kinetics-700's training list has 25 MB

_SEPARATORS = "\t;,|"
_FILLER = _SEPARATORS + ' "\N{NO-BREAK SPACE}\x1a'
_HEADING = r"#.*|.*\b(classes|labels|names|categories)\b.*|(class|label|category)?[ _]?(name)?:?"
_SUFFIX = "|".join(map(re.escape, VIDEO_SUFFIXES))
_PATH_AND_NUMBERS = re.compile(
    rf"(.+?(?:{_SUFFIX}))((?:[{_FILLER}]+-?\d+(?:\.0+)?)*)", re.IGNORECASE
)


class Line(NamedTuple):
    path: Path
    number: int
    text: str

    def error(self, fault: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.number} ({self.text[:80]!r}): {fault}")


class ListedVideo(NamedTuple):
    line: Line
    name: str
    numbers: list[int]


def read_text(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file at {path}.")
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is past the limit of {MOST_BYTES // 2**20} MB for a text file.")
    if (
        text := charset_normalizer.from_path(
            path, cp_isolation=["utf_8", "utf_16", "cp1252"]
        ).best()
    ) is None:
        raise ValueError(f"{path} is not text. Save it as UTF-8.")
    return str(text).removeprefix("\ufeff")


def read_lines(path: Path) -> list[Line]:
    """The lines that hold anything but separators."""
    numbered = enumerate(re.split(r"\r\n?|\n", read_text(path)), 1)
    return [Line(path, number, text.strip()) for number, text in numbered if text.strip(_FILLER)]


def read_table(
    path: Path, is_key: Callable[[str], bool], *, two_columns: bool = False
) -> list[tuple[Line, list[str]]]:
    """The rows, split at the separator that most often leaves a cell for which `is_key` holds.

    With `two_columns`, spaces separate only the first cell from the rest.
    """
    lines = read_lines(path)

    def split(line: Line, separator: str) -> list[str]:
        try:
            (cells,) = csv.reader([line.text], delimiter=separator, skipinitialspace=True)
        except csv.Error as error:
            raise line.error(f"{error}.") from None
        cells = [cell.strip() for cell in cells]
        return [cells[0], " ".join(cells[1:])] if separator == " " and two_columns else cells

    def keys_found(separator: str) -> int:
        return sum(any(map(is_key, split(line, separator))) for line in lines[:1000])

    separator = max([*_SEPARATORS, "=", ":", " "], key=keys_found)
    return [(line, split(line, separator)) for line in lines]


def read_video_list(path: Path) -> Iterator[ListedVideo]:
    """Lines of a video's path and then whole numbers. Only a title or header may precede them."""
    has_begun = False
    for line in read_lines(path):
        if match := _PATH_AND_NUMBERS.fullmatch(line.text.strip(_FILLER)):
            has_begun = True
            numbers = re.findall(r"(-?\d+)(?:\.0+)?", match[2])
            name = match[1].replace("\\", "/").removeprefix("./")
            yield ListedVideo(line, name, list(map(int, numbers)))
        elif has_begun or re.search(rf"({_SUFFIX})\b", line.text, re.IGNORECASE):
            raise line.error("expected a video's path, such as a/b.mp4, and then whole numbers.")
    if not has_begun:
        raise ValueError(f"{path} lists no video file. Folders of frames are not supported.")


def read_class_names(path: Path) -> dict[int, str] | list[str]:
    """Names by their numbers, from lines such as "1 Archery", or in order if there are none."""
    lines = read_lines(path)
    numbered = [re.fullmatch(rf"(\d+)[{_FILLER}]+(.+)", line.text.strip(_FILLER)) for line in lines]
    first = next((index for index, match in enumerate(numbered) if match), len(lines))
    if first < len(lines) / 2 and all(numbered[first:]):  # the lines above are a title or header
        names = {int(match[1]): match[2] for match in numbered if match}
        if len(names) < len(lines) - first:
            raise ValueError(f"{path} gives two classes the same number.")
        return names
    names_in_order = [line.text.strip(_FILLER) for line in lines]
    if names_in_order and re.fullmatch(_HEADING, names_in_order[0], re.IGNORECASE):
        del names_in_order[0]  # or it would shift every label by one
    if not names_in_order:
        raise ValueError(f"{path} names no class.")
    return names_in_order


def read_class_list(path: Path) -> list[str]:
    """Class names in the order of their numbers or, without numbers, of their lines."""
    names = read_class_names(path)
    return [names[number] for number in sorted(names)] if isinstance(names, dict) else names
