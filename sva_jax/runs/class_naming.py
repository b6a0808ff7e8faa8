"""A model's classes as configs and commands give them: a file, a list, or the dataset's."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from sva_jax.datasets.class_files import read_any_classes, read_class_list
from sva_jax.models.factories import NameClasses

DatasetClasses = Callable[[], Iterable[str | int]]  # each video's label

FROM_DATASET = "dataset"


def parse_classes(option: str | None) -> Path | list[str] | str | None:
    """A command's --classes: a file, "dataset", or names with commas between them."""
    if option is None or option == FROM_DATASET:
        return option
    if "," not in option or os.path.exists(option):  # noqa: PTH110 (Path's raises on a long list)
        return Path(option).expanduser()
    return [name.strip() for name in option.split(",") if name.strip()]


def class_namer(
    classes: Path | Sequence[str] | None, dataset_classes: DatasetClasses | None = None
) -> NameClasses | None:
    def name_classes(own: Sequence[str] | None) -> Sequence[str]:
        if isinstance(classes, Path):
            return read_any_classes(classes) if own is None else read_class_list(classes, own)
        if classes == FROM_DATASET:
            return _from_dataset(own, dataset_classes)
        assert classes is not None
        if own is not None and len(own) != len(classes):
            raise ValueError(f"The model has {len(own)} classes, but {len(classes)} were named.")
        return classes

    return None if classes is None else name_classes


def in_dataset_order(labels: Iterable[str | int]) -> list[str]:
    """Each once, sorted as UCF101's are."""
    return sorted(set(map(str, labels)), key=lambda name: (name.lower(), name))


def _from_dataset(own: Sequence[str] | None, dataset_classes: DatasetClasses | None) -> list[str]:
    if dataset_classes is None:
        raise ValueError("There is no dataset here to take classes from. Give a file, or a list.")
    if own is not None:
        raise ValueError(
            "Only a model that reads class names, such as xclip, can take the dataset's classes. "
            "Give this one a file that names its logits in order."
        )
    labels = set(dataset_classes())
    if len(labels) < 2 or not all(isinstance(label, str) for label in labels):
        raise ValueError("To give a model its classes, a dataset must name at least two.")
    return in_dataset_order(labels)
