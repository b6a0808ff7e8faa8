"""The videos and classes of each layout on disk. A listed video that is absent is still listed."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Literal

from sva_jax.core.classes import class_key
from sva_jax.datasets.text import read_class_names, read_table, read_video_list
from sva_jax.datasets.videos import Video, video_files

Split = Literal["train", "test"]

_HMDB51_FLAGS = {"train": 1, "test": 2}


def class_folders(root: Path) -> Iterator[Video]:
    """root/<class>/.../<video>"""
    for name in video_files(root):
        folder, slash, _ = name.partition("/")
        if not slash:
            raise ValueError(f"{root / name} is not in a class folder, so its class is unknown.")
        yield Video(name, folder, root / name)


def ucf101(root: Path, splits: Path, split: Split, fold: int) -> Iterator[Video]:
    """`splits` is ucfTrainTestlist, or one of its lists. The class is the folder that is listed."""
    files = _Files(root)
    for entry in read_video_list(
        splits / f"{split}list{fold:02}.txt" if splits.is_dir() else splits
    ):
        listed = PurePosixPath(entry.name)
        if not listed.parent.name:
            raise entry.line.error("expected Class/video.avi.")
        yield files.video(entry.name, listed.parent.name, listed.stem)


def hmdb51(root: Path, splits: Path, split: Split, fold: int) -> Iterator[Video]:
    """`splits` is testTrainMulti_7030_splits."""
    files, ending = _Files(root), f"_test_split{fold}.txt"
    lists = [p for p in splits.iterdir() if p.name.lower().endswith(ending) and p.name[0] != "."]
    if not lists:
        raise FileNotFoundError(f"{splits} has no file named <class>{ending}.")
    for path in lists:
        label = path.name[: -len(ending)]
        for entry in read_video_list(path):
            if entry.numbers not in ([0], [1], [2]):
                raise entry.line.error("expected a name, then 0 (unused), 1 (train) or 2 (test).")
            if entry.numbers == [_HMDB51_FLAGS[split]]:
                yield files.video(f"{label}/{entry.name}", label, PurePosixPath(entry.name).stem)


def kinetics(root: Path, annotations: Path) -> Iterator[Video]:
    """The official CSV, over videos that are flat or in class folders."""
    files, needed = _Files(root), ["label", "youtubeid", "timestart", "timeend"]
    rows = iter(read_table(annotations, lambda cell: class_key(cell) == "youtubeid"))
    headers = ([class_key(cell) for cell in cells] for _, cells in rows)
    header = next((names for names in headers if set(needed) <= set(names)), None)
    if header is None:
        raise ValueError(
            f"{annotations} has no header with label, youtube_id, time_start, time_end."
        )
    for line, cells in rows:
        try:
            label, video_id, *times = (cells[header.index(column)] for column in needed)
            start, end = (int(float(time.replace(",", "."))) for time in times)
        except (IndexError, ValueError, OverflowError):
            raise line.error("expected a label, a YouTube id, and two times in seconds.") from None
        if not label or not re.fullmatch(r"[\w-]+", video_id):
            raise line.error("its label is empty or its id is damaged, as spreadsheets do to some.")
        stem = f"{video_id}_{start:06}_{end:06}"
        yield files.video(f"{stem}.mp4", label, stem, video_id)


def list_file(root: Path, path: Path, label_base: int, classes: Path | None) -> Iterator[Video]:
    """Lines of a path, perhaps a frame count, and a label. `classes` names the labels."""
    names = None if classes is None else read_class_names(classes)
    if isinstance(names, dict):
        names = {number - min(names): name for number, name in names.items()}
    elif names is not None:
        names = dict(enumerate(names))
    for line, name, numbers in read_video_list(path):
        if len(numbers) not in (1, 2):
            raise line.error("expected one label after the path.")
        index = numbers[-1] - label_base
        if index < 0 or (names is not None and index not in names):
            raise line.error(f"the label is out of range. Is label_base = {label_base} right?")
        yield Video(name, index if names is None else names[index], root / name)


class _Files:
    """Finds videos by name, whatever folders they were unpacked into and however they are cased."""

    def __init__(self, root: Path) -> None:
        self.root = root
        # Later entries win: Kinetics ships replacements for its corrupt files in their own folder.
        names = sorted(video_files(root), key=lambda name: ("replacement" in name, -len(name)))
        self.by_stem = {PurePosixPath(name).stem: name for name in names}
        self.by_folded_stem = {stem.casefold(): name for stem, name in self.by_stem.items()}

    def video(self, listed_name: str, label: str, *stems: str) -> Video:
        found = [self.by_stem.get(stem) for stem in stems]
        found.append(self.by_folded_stem.get(stems[0].casefold()))
        name = next(filter(None, found), listed_name)
        return Video(name, label, self.root / name)
