"""The videos and classes of each layout on disk. A listed video that is absent is still listed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Literal

from sva_jax.core.classes import class_key
from sva_jax.datasets.finding import find_videos, without_suffix
from sva_jax.datasets.lists import read_video_list
from sva_jax.datasets.text import read_table
from sva_jax.datasets.videos import Video
from sva_jax.wording import first_few

Split = Literal["train", "test"]

_HMDB51_FLAGS = {"train": 1, "test": 2}


def class_folders(root: Path) -> Iterator[Video]:
    """root/<class>/.../<video>"""
    for name in find_videos(root):
        folder, slash, _ = name.partition("/")
        if slash:
            yield Video(name, folder, root / name)
        elif not any(path.is_dir() for path in _inside(root / name)):  # or they are its previews
            raise ValueError(f"{root / name} is not in a class folder, so its class is unknown.")


def ucf101(root: Path, splits: Path, split: Split, fold: int) -> Iterator[Video]:
    """`splits` is ucfTrainTestlist, or one of its lists. The class is the folder that is listed."""
    path, listed = splits / f"{split}list{fold:02}.txt" if splits.is_dir() else splits, []
    for entry in read_video_list(path, lambda name: "/" in name and " " not in name):
        if not PurePosixPath(entry.name).parent.name:
            raise entry.line.error("expected Class/video.avi.")
        listed.append(PurePosixPath(entry.name))
    return _in_class_folders(root, listed)


def hmdb51(root: Path, splits: Path, split: Split, fold: int) -> Iterator[Video]:
    """`splits` is testTrainMulti_7030_splits."""
    ending, listed = f"_test_split{fold}.txt", []
    lists = [p for p in splits.iterdir() if p.name.lower().endswith(ending) and p.name[0] != "."]
    if not lists:
        raise FileNotFoundError(f"{splits} has no file named <class>{ending}.")
    for path in lists:
        for entry in read_video_list(path, lambda name: False):
            if entry.numbers not in ([0], [1], [2]):
                raise entry.line.error("expected a name, then 0 (unused), 1 (train) or 2 (test).")
            if entry.numbers == [_HMDB51_FLAGS[split]]:
                listed.append(PurePosixPath(path.name[: -len(ending)], _file_name(entry.name)))
    return _in_class_folders(root, listed)


def kinetics(root: Path, annotations: Path) -> Iterator[Video]:
    """The official CSV, over videos that are flat or in class folders."""
    # Later entries win: Kinetics ships replacements for its corrupt files in their own folder.
    names = sorted(find_videos(root), key=lambda name: ("replacement" in name, -len(name)))
    by_stem = {_stem(name): name for name in names}
    needed = ["label", "youtubeid", "timestart", "timeend"]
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
        except IndexError, ValueError, OverflowError:
            raise line.error("expected a label, a YouTube id, and two times in seconds.") from None
        if not label or not re.fullmatch(r"[\w-]+", video_id):
            raise line.error("its label is empty or its id is damaged, as spreadsheets do to some.")
        stem = f"{video_id}_{start:06}_{end:06}"
        name = by_stem.get(stem) or by_stem.get(video_id) or f"{stem}.mp4"
        yield Video(name, label, root / name)


def _in_class_folders(root: Path, listed: list[PurePosixPath]) -> Iterator[Video]:
    """Finds each Class/video, at any depth, in any letter case and under any suffix.

    Only a copy without class folders is searched by the video's name alone.
    """
    on_disk = defaultdict(list)
    for name in find_videos(root):
        on_disk[_stem(name).casefold()].append(name)
    classes = {class_key(path.parent.name) for path in listed}
    folders = {folder for names in on_disk.values() for name in names for folder in _folders(name)}
    uses = Counter(_stem(path.name).casefold() for path in set(listed))
    is_flat = not classes & folders
    for path in listed:
        label, stem = path.parent.name, _stem(path.name).casefold()
        found = [name for name in on_disk[stem] if is_flat or class_key(label) in _folders(name)]
        found = (
            [name for name in found if name == str(path)]
            or [name for name in found if _file_name(name) == path.name]
            or found
        )
        if len(found) > 1 or (found and is_flat and uses[stem] > 1):
            raise ValueError(
                f"Nothing tells which video is {path}: {root} has {first_few(found)}. Give as the "
                "root one copy of the dataset, in class folders."
            )
        name = found[0] if found else str(path)
        yield Video(name, label, root / name)


def _inside(path: Path) -> Iterator[Path]:
    return path.iterdir() if path.is_dir() else iter(())


def _file_name(name: str) -> str:
    return name.rpartition("/")[2]


def _stem(name: str) -> str:
    return without_suffix(_file_name(name))


def _folders(name: str) -> list[str]:
    return [class_key(folder) for folder in name.split("/")[:-1]]
