"""A labelled video, and how to find video files."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sva_jax.core.spec import ClipSpec
from sva_jax.video.clips import sample_clips
from sva_jax.video.sampling import Footage, SampledClip

VIDEO_SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".gif", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"),
)


class Video(NamedTuple):
    name: str  # its path within the dataset, with forward slashes
    label: str | int  # a class name, or the model's own class number
    source: Path | Callable[[], Any]  # a file, or a function that gives its frames

    @property
    def exists(self) -> bool:
        return not isinstance(self.source, Path) or self.source.is_file()

    def sample(self, specs: Sequence[ClipSpec], **options: bool) -> list[SampledClip]:
        if isinstance(self.source, Path):
            return sample_clips(self.source, specs, **options)
        footage = Footage.of(self.source())
        return [footage.sample(spec, **options) for spec in specs]


def video_files(root: Path) -> list[str]:
    """The videos anywhere under `root`, relative to it. Hidden files and folders are not videos."""
    if not root.is_dir():
        raise FileNotFoundError(f"There is no dataset folder at {root}.")
    found = []
    for folder, subfolders, files in os.walk(root, onerror=_raise, followlinks=True):
        here = Path(folder)
        above = {parent.resolve() for parent in (here, *here.parents)}  # a link there would loop
        subfolders[:] = [
            n for n in subfolders if _is_visible(n) and (here / n).resolve() not in above
        ]
        found += [
            (here / name).relative_to(root).as_posix()
            for name in files
            if _is_visible(name) and name.lower().endswith(VIDEO_SUFFIXES)
        ]
    return sorted(found)


def each_once(videos: Iterable[Video]) -> list[Video]:
    """Sorted by name, without repeats."""
    by_name: dict[str, Video] = {}
    for video in videos:
        if (other := by_name.setdefault(video.name, video)).label != video.label:
            raise ValueError(f"{video.name} is listed as both {other.label!r} and {video.label!r}.")
    return [by_name[name] for name in sorted(by_name)]


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def _raise(error: OSError) -> None:
    raise error
