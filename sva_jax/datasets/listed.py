"""A dataset from a list file, whose labels are numbers."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from sva_jax.datasets.class_files import Classes, read_classes
from sva_jax.datasets.lists import ListedVideo, read_video_list
from sva_jax.datasets.videos import Video
from sva_jax.video.frame_folders import frame_files
from sva_jax.video.survey import survey

_LENGTHS_CHECKED = 5


def listed_videos(
    root: Path, path: Path, base: int, classes: Path | None, known: Sequence[Collection[str]]
) -> Iterator[Video]:
    """`classes` names the labels. Without it they are the numbers of the `known` classes."""
    entries = read_video_list(path, lambda name: _exists(root / name))
    for line, _, numbers, _ in entries:
        if len(numbers) not in (1, 2) or len(numbers) != len(entries[0].numbers):
            raise line.error(
                "every line needs a path and one label, with or without a count of frames between "
                "them. Several labels for a clip are not supported."
            )

    labels = {entry.numbers[-1] for entry in entries}
    names = None
    if classes is not None:
        found = read_classes(
            classes,
            itertools.chain(*known, _class_folders(entries)),
            lambda found: labels <= _by_label(found, base).keys(),
        )
        names = _by_label(found, base)
    valid = names or range(base, base + max(map(len, known), default=max(labels) + 1))
    has_lengths = len(entries[0].numbers) == 2
    if has_lengths and not _are_lengths(root, entries, valid):
        raise entries[0].line.error(
            "the first number is not the video's count of frames, and a clip has only one label. "
            "If it is no label, add a header such as: path frames label"
        )
    for line, name, numbers, length in entries:
        if (label := numbers[-1]) not in valid:
            raise line.error(f"the label is out of range. Is label_base = {base} right?")
        length = numbers[0] if has_lengths else length
        yield Video(
            name, names[label] if names else label - base, root / name, listed_length=length
        )


def _class_folders(entries: list[ListedVideo]) -> set[str]:
    """The folders that hold videos of one label alone, where there are several folders."""
    labels = defaultdict(set)
    for entry in entries:
        labels[PurePosixPath(entry.name).parent.name].add(entry.numbers[-1])
    return {folder for folder, own in labels.items() if len(own) == 1 < len(labels)}


def _by_label(classes: Classes, base: int) -> Classes:
    """A file that numbers only some classes, and not from 0, gives the labels themselves."""
    return {number + base * (0 in classes): name for number, name in classes.items()}


def _are_lengths(root: Path, entries: list[ListedVideo], labels: Collection[int]) -> bool:
    """Whether the first of two numbers cannot be a label, or does count the frames."""
    firsts = [entry.numbers[0] for entry in entries]
    if sum(first > 0 and first not in labels for first in firsts) > len(firsts) / 2:
        return True
    if len(set(firsts)) == 1 and firsts[0] >= 100:  # GluonCV's lists repeat one made-up length
        return len(firsts) > 1 or _counts_frames(root, entries)
    return _counts_frames(root, entries)


def _counts_frames(root: Path, entries: list[ListedVideo]) -> bool:
    def matches() -> Iterator[bool]:
        for entry in entries:
            with suppress(ValueError, OSError):
                path = root / entry.name
                length = len(frame_files(path) if path.is_dir() else survey(path).timing.times)
                yield abs(length - entry.numbers[0]) <= 1 + length // 20

    checked = list(itertools.islice(matches(), _LENGTHS_CHECKED))
    return sum(checked) > len(checked) / 2


def _exists(path: Path) -> bool:
    with suppress(OSError):  # a long title is no name at all
        return path.exists()
    return False
