"""What tells one video from another, whatever their names and places.

A video's *content* is its size in bytes, a dash, and a hash of those bytes. Any start of that text
is a weaker statement about the video, such as the size alone, which needs no reading.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from sva_jax.datasets.videos import Generated, Video
from sva_jax.video.frame_folders import frame_files


def content_of(video: Video) -> str:
    if isinstance(video.source, Generated):
        return video.source.content
    size, digest = 0, hashlib.sha256()
    for path in _files(video.source):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
            size += file.tell()
    return f"{size}-{digest.hexdigest()[:32]}"


def glance_at(video: Video) -> str:
    """As much of its content as costs next to nothing, which is nothing for a folder of frames."""
    if isinstance(video.source, Generated):
        return video.source.content
    return f"{video.source.stat().st_size}-" if video.source.is_file() else ""


def stamp_of(video: Video) -> tuple[str, int]:
    """The start of its content, and when it was last written or replaced, in nanoseconds."""
    if isinstance(video.source, Generated):
        return video.source.content, 0
    facts = [path.stat() for path in _files(video.source)]
    touched = max(max(fact.st_mtime_ns, fact.st_ctime_ns) for fact in facts)
    return f"{sum(fact.st_size for fact in facts)}-", touched


def agree(first: str, second: str) -> bool:
    """Whether both can be true of one video."""
    return first.startswith(second) or second.startswith(first)


def not_among(videos: Sequence[Video], others: Sequence[Video]) -> list[Video]:
    """Those whose content none of `others` has. Only videos of equal size are read."""

    def size(video: Video) -> object:
        if isinstance(video.source, Generated):
            return video.source.content
        try:
            return _files(video.source)[0].stat().st_size
        except ValueError, OSError:
            return video.source

    @cache
    def contents_of_size(wanted: object) -> set[str]:
        return {readable_content(other) for other in by_size[wanted]} - {""}

    by_size = defaultdict(list)
    for other in others if videos else ():
        by_size[size(other)].append(other)
    sources = {other.source for other in others}

    def is_among(video: Video) -> bool:
        if video.source in sources:
            return True
        own = size(video)
        return own in by_size and readable_content(video) in contents_of_size(own)

    return [video for video in videos if not is_among(video)]


def readable_content(video: Video) -> str:
    """Empty, which agrees with anything, if it cannot be read."""
    try:
        return content_of(video)
    except ValueError, OSError:
        return ""


def _files(path: Path) -> list[Path]:
    return frame_files(path) if path.is_dir() else [path]
