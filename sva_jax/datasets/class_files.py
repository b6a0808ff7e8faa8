"""Files that name classes: one name a line, a table of numbers and names, or JSON.

A text file can often be read in several ways, as with or without its first line. What is known of
the classes must settle which. Otherwise the file is refused, since a wrong reading shifts labels.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sva_jax.core.classes import class_key
from sva_jax.datasets import text
from sva_jax.datasets.text import FILLER, MOST_LINES_ABOVE, SEPARATORS, Line, whole_number

MOST_CLASSES = 100_000

Classes = dict[int, str]  # names by their numbers

# Words such as "class_id" or "Kinetics-400". They only confirm what the known classes suggest.
_HEADING = re.compile(
    r"(class(es)?|labels?|names?|categor(y|ies)|actions?|id|index|list)+|[a-z]+\d{2,3}(classes)?"
)
_NAME_COLUMN = re.compile(r"(class|label|category|action)?(name)?")


class _Reading(NamedTuple):
    classes: Classes
    above: list[Line]  # what it takes for a title or a header
    separator: str = ""  # none for one name a line

    def is_under_heading(self) -> bool:
        last = self.above[-1].text
        return last.startswith("#") or bool(_HEADING.fullmatch(class_key(last)))


def read_class_list(path: Path, model_classes: Sequence[str]) -> list[str]:
    """A name for each of a model's logits. Its present names may be mere numbers."""
    count = len(model_classes)

    def fits(classes: Classes) -> bool:
        return sorted(classes) == list(range(count))

    classes = read_classes(path, model_classes, fits)
    if not fits(classes):
        found = "skips some numbers" if len(classes) == count else f"names {len(classes)}"
        raise ValueError(f"The model has {count} classes, but {path} {found}.")
    return [classes[number] for number in range(count)]


def read_any_classes(path: Path) -> list[str]:
    """For a model that takes any number of classes, so that only its wording shows a heading."""
    lines = text.read_lines(path)
    names = [class_key(line.text) for line in lines if not line.text.startswith("#")]
    has_heading = [bool(_HEADING.fullmatch(name)) for name in names[:2]] == [True, False]
    classes = read_classes(path, (), lambda found: len(found) == len(names) - has_heading)
    return [classes[number] for number in sorted(classes)]


def read_classes(path: Path, known: Iterable[str], fits: Callable[[Classes], bool]) -> Classes:
    """Numbers that count from 1 are made to count from 0.

    Args:
        path: The file.
        known: Names that are surely classes, such as a model's.
        fits: Whether a reading suits the labels that will look it up. If none does, the plainest
            is returned, for the caller to name the fault.
    """
    if path.suffix.lower() == ".json" or re.match(r'\s*[\[{]\s*["{]', text.read_text(path)):
        return _from_json(path)
    if not 0 < len(lines := text.read_lines(path)) <= MOST_CLASSES:
        raise ValueError(f"{path} must name from 1 to {MOST_CLASSES:,} classes.")
    keys = {key for name in known if not (key := class_key(name)).isdecimal()}

    def known_names(reading: _Reading) -> int:
        return len(keys & _keys(reading.classes.values()))

    tables, lists = list(_tables(lines)), list(_lists(lines))
    best, whole = max(map(known_names, tables + lists)), lists[0]
    tables, lists = ([r for r in some if known_names(r) == best] for some in (tables, lists))
    if whole in lists and fits(whole.classes):
        tables = [table for table in tables if not _may_be_names(table, fits)]
    if tables:
        return _plainest_table(tables, keys, lines[0])
    return _settled_list([r for r in lists if fits(r.classes)] or [whole], keys, lines[0])


def _settled_list(readings: list[_Reading], keys: set[str], first_line: Line) -> Classes:
    """Of readings that all fit, and that skip ever more lines."""
    may_be_whole = not readings[0].above
    if may_be_whole and (len(readings) == 1 or class_key(readings[0].classes[0]) in keys):
        return readings[0].classes
    for reading in readings[may_be_whole:]:
        signs = not may_be_whole, _keys(reading.classes.values()) <= keys
        if sum(signs) + reading.is_under_heading() >= 2:  # no one sign is enough
            return reading.classes
    too_many = "" if may_be_whole else "there are too many names, and "
    raise first_line.error(
        f"{too_many}nothing tells whether this is a class or a heading. Delete it if it is a "
        "heading, or number the classes, as in 0,archery."
    )


def _may_be_names(table: _Reading, fits: Callable[[Classes], bool]) -> bool:
    """As "no hand", "1 finger" and "2 fingers" are, and no table under a header."""
    if table.separator != " " or not table.above:
        return False
    is_likely = table.is_under_heading() or len(table.classes) >= MOST_LINES_ABOVE
    return not (is_likely and fits(table.classes))


def _plainest_table(tables: list[_Reading], keys: set[str], first_line: Line) -> Classes:
    table = min(tables, key=lambda reading: (reading.separator == " ", len(reading.above)))
    own = _keys(table.classes.values())
    for other in (rival.classes for rival in tables if rival.above == table.above):
        if other != table.classes and _keys(other.values()) == own:
            raise first_line.error("two columns number the classes differently. Keep one of them.")
    for line in table.above:
        if _keys(line.cells(table.separator)) & (keys - own) and not table.is_under_heading():
            raise line.error("this class has no whole number.")
    return table.classes


def _keys(names: Iterable[str]) -> set[str]:
    return set(map(class_key, names))


def _lists(lines: list[Line]) -> Iterator[_Reading]:
    names = [line.text.strip(FILLER) for line in lines]
    for skipped in range(min(len(lines), MOST_LINES_ABOVE)):
        yield _Reading(dict(enumerate(names[skipped:])), lines[:skipped])


def _tables(lines: list[Line]) -> Iterator[_Reading]:
    """Each way to take a column of distinct numbers and one of distinct names."""
    for separator in [*SEPARATORS, ":", "=", " "]:
        rows = [line.cells(separator) for line in lines]
        if separator == " ":  # which then parts only the number from the name
            layouts = [[[*r[:1], " ".join(r[1:])] for r in rows]]
            layouts += [[[" ".join(r[:-1]), *r[-1:]] for r in rows]]
        else:
            layouts = [rows]
        for layout in layouts:
            yield from _pairs_of_columns(lines, layout, separator)


def _pairs_of_columns(
    lines: list[Line], rows: list[list[str]], separator: str
) -> Iterator[_Reading]:
    def column(index: int, first: int = 0) -> list[str]:
        return [row[index] if index < len(row) else "" for row in rows[first:]]

    columns, found = range(min(len(rows[-1]), 20)), []
    for numbers_at, names_at in itertools.permutations(columns, 2):
        numbers: list[Any] = list(map(whole_number, column(numbers_at)))
        first = len(rows) - len([*itertools.takewhile(lambda n: n is not None, numbers[::-1])])
        names, is_split = column(names_at, first), separator in SEPARATORS
        if not names or whole_number(names[-1]) is not None:
            continue
        above = set(numbers[:first]) - {None}  # with spaces, a title such as "Split 1" has one
        if first > MOST_LINES_ABOVE or min(numbers[first:]) - 1 in above or (is_split and above):
            if is_split and len(columns) == 2:
                raise lines[first - 1].error("expected a number and a name.")
            continue
        if (classes := _numbered(numbers[first:], names)) is not None:
            heading = class_key(column(names_at)[first - 1]) if first else "?"
            rank = set(classes) != set(range(len(classes))), not _NAME_COLUMN.fullmatch(heading)
            found.append((rank, _Reading(classes, lines[:first], separator)))
        elif is_split and len(columns) == 2:
            raise ValueError(f"{lines[0].path} repeats a number or a name, or leaves one out.")
    return (reading for rank, reading in found if rank == min(rank for rank, _ in found))


def _numbered(numbers: list[Any], names: list[Any]) -> Classes | None:
    """None unless both are whole, and neither repeats."""
    if None in numbers or not all(isinstance(name, str) and name.strip() for name in names):
        return None
    if not 0 < len(names) == len(set(names)) == len(set(numbers)):
        return None
    base = 1 if set(numbers) == set(range(1, len(numbers) + 1)) else 0
    return {n - base: name.strip(FILLER) for n, name in zip(numbers, names, strict=True)}


def _from_json(path: Path) -> Classes:
    """A list, names to numbers or numbers to names, perhaps as a Hugging Face config holds it."""
    try:
        content = json.loads(text.read_text(path))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}.") from None
    if isinstance(content, dict):
        content = content.get("id2label") or content.get("label2id") or content
    readings = []
    if isinstance(content, list):
        readings = [_numbered(list(range(len(content))), content)]
    elif isinstance(content, dict):
        for numbers, names in [(content, content.values()), (content.values(), content)]:
            readings.append(_numbered([whole_number(str(n)) for n in numbers], list(names)))
    if not (found := [*filter(None, readings)]) or found[0] != found[-1]:
        raise ValueError(
            f'{path} must hold a list of names, {{"name": number}} or {{"number": "name"}}, with '
            "each name and each number once."
        )
    return found[0]
