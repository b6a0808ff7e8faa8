"""Matches a dataset's classes to a model's, by name. Nothing is ever guessed."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from sva_jax.core.classes import class_key, find_class
from sva_jax.datasets.text import Line, read_table

ClassMapping = Mapping[str, tuple[Line, str]]  # by the key of the dataset's class


def mapped_classes(path: Path, model_classes: Iterable[str]) -> set[str]:
    """The names that a mapping file gives one of these classes, before the dataset's are known."""
    keys = set(map(class_key, model_classes))
    rows = read_table(path, lambda cell: class_key(cell) in keys, two_columns=True)
    return {cells[0] for _, cells in rows if keys & {*map(class_key, cells[1:2])}}


def read_mapping(path: Path, dataset_classes: Collection[str | int]) -> ClassMapping:
    """Rows of a dataset's class and the model's. Other rows, such as a header, are unused."""
    keys = {class_key(str(name)) for name in dataset_classes}
    mapping: dict[str, tuple[Line, str]] = {}
    for line, cells in read_table(path, lambda cell: class_key(cell) in keys, two_columns=True):
        key, target, *_ = [*filter(None, cells), "", ""]
        if class_key(key) in keys and target:
            _, earlier = mapping.setdefault(class_key(key), (line, target))
            if class_key(earlier) != class_key(target):
                raise line.error(f"{key!r} is already mapped to {earlier!r}.")
    if not mapping:
        raise ValueError(f"{path} has no row with one of the dataset's classes, then the model's.")
    return mapping


def match_classes(
    dataset_classes: Collection[str | int], model_classes: Sequence[str], mapping: ClassMapping
) -> dict[str | int, int]:
    """The model's class number for each dataset class that has one."""
    keys = [class_key(name) for name in model_classes]
    matches: dict[str | int, int] = {}
    for name in dataset_classes:
        if isinstance(name, int):
            if name >= len(keys):
                raise ValueError(
                    f"Class {name} (from 0) is past the model's {len(keys)} classes. "
                    "Is label_base right?"
                )
            matches[name] = name
        elif class_key(name) in mapping:
            line, target = mapping[class_key(name)]
            try:
                matches[name] = find_class(target, model_classes)
            except ValueError as error:
                raise line.error(str(error)) from None
        elif name in model_classes:
            matches[name] = model_classes.index(name)
        elif keys.count(class_key(name)) == 1:
            matches[name] = keys.index(class_key(name))
    return matches
