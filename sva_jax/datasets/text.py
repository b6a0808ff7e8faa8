"""Text files as people and spreadsheets save them: their lines, and the cells of a line."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

MOST_BYTES = 200 * 2**20  # Kinetics-700's training list has 25 MB
MOST_LINES_ABOVE = 10  # of a title and a header
SEPARATORS = "\t;,|"
FILLER = SEPARATORS + ' "\N{NO-BREAK SPACE}\x1a'

_WHOLE_NUMBER = re.compile(r"(-?\d{1,18})(?:[.,]0+)?")


class Line(NamedTuple):
    path: Path
    number: int
    text: str

    def error(self, fault: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.number} ({self.text[:80]!r}): {fault}")

    def cells(self, separator: str) -> list[str]:
        """Without the empty ones at the end. A space stands for any run of white space."""
        text = " ".join(self.text.split()) if separator == " " else self.text
        try:
            (cells,) = csv.reader([text], delimiter=separator, skipinitialspace=True)
        except csv.Error as error:
            raise self.error(f"{error}.") from None
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        return cells


def whole_number(cell: str) -> int | None:
    """Spreadsheets and pandas may write 3 as 3.0."""
    match = _WHOLE_NUMBER.fullmatch(cell.strip(FILLER))
    return int(match[1]) if match else None


def read_text(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file at {path}.")
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path} is past the limit of {MOST_BYTES // 2**20} MB for a text file.")
    # File names are too unlike prose for its usual threshold.
    encodings = ["utf_8", "utf_16", "cp1252"]
    text = charset_normalizer.from_path(path, cp_isolation=encodings, threshold=1).best()
    if text is None:
        raise ValueError(f"{path} is not text. Save it as UTF-8.")
    return str(text).removeprefix("\ufeff")


def read_lines(path: Path) -> list[Line]:
    """The lines that hold anything but separators."""
    numbered = enumerate(re.split(r"\r\n?|\n", read_text(path)), 1)
    return [Line(path, n, text.strip(" \x1a")) for n, text in numbered if text.strip(FILLER)]


def read_table(
    path: Path, is_key: Callable[[str], bool], *, two_columns: bool = False
) -> list[tuple[Line, list[str]]]:
    """The rows, split at the separator that most often leaves a cell for which `is_key` holds.

    With `two_columns`, spaces separate only the first cell from the rest.
    """
    lines = read_lines(path)

    def split(line: Line, separator: str) -> list[str]:
        cells = line.cells(separator)
        return [*cells[:1], " ".join(cells[1:])] if separator == " " and two_columns else cells

    def keys_found(separator: str) -> int:
        return sum(any(map(is_key, split(line, separator))) for line in lines[:1000])

    separator = max([*SEPARATORS, "=", ":", " "], key=keys_found)
    return [(line, split(line, separator)) for line in lines]
