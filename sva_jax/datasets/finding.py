"""Finds the videos under a folder: files, and folders of frames."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from sva_jax.video.decoding import is_video
from sva_jax.video.frame_folders import IMAGE_SUFFIXES, numbered_images

VIDEO_SUFFIXES = (
    *(".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif"),
    *(".h264", ".h265", ".hevc", ".ivf", ".m1v", ".m2t", ".m2ts", ".m2v", ".m4v", ".mjpeg"),
    *(".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv", ".qt", ".rm"),
    *(".rmvb", ".ts", ".vob", ".webm", ".wmv", ".y4m"),
)
_STILLS = (".avif", ".heic", ".heif", ".ico")  # which FFmpeg opens as videos
_TRIED_OF_A_SUFFIX = 3


def find_videos(root: Path) -> list[str]:
    """Their paths relative to `root`. Hidden files and folders are not videos.

    Files with a suffix that is new to us count if FFmpeg finds video in one of the first few.
    """
    if not root.is_dir():
        raise FileNotFoundError(f"There is no dataset folder at {root}.")
    files, frame_folders, by_suffix = [], [], defaultdict(list)
    for folder, names in _walk(root):
        others = [name for name in names if not name.lower().endswith(IMAGE_SUFFIXES)]
        own = [name for name in others if name.lower().endswith(VIDEO_SUFFIXES)]
        files += [folder + name for name in own]
        for name in set(others) - set(own):
            stem, suffix = os.path.splitext(name.lower())  # noqa: PTH122
            if not stem.endswith(VIDEO_SUFFIXES) and suffix not in _STILLS:  # as a.mp4.bak does
                by_suffix[suffix].append(folder + name)
        if folder and not own and any(numbered_images(names)):
            frame_folders.append(folder[:-1])
    for names in by_suffix.values():
        if any(is_video(root / name) for name in sorted(names)[:_TRIED_OF_A_SUFFIX]):
            files += names
    stems = set(map(without_suffix, files))  # frames that lie beside their video are no second one
    return sorted([*files, *(name for name in frame_folders if name not in stems)])


def without_suffix(name: str) -> str:
    """Downloaders can leave two, as in clip.mp4.mkv."""
    while name.lower().endswith(VIDEO_SUFFIXES):
        name = name.rpartition(".")[0]
    return name


def _walk(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder, as a prefix for its files' names, and those names."""
    for folder, subfolders, files in os.walk(root, onerror=_raise, followlinks=True):
        here = Path(folder)
        subfolders[:] = [n for n in subfolders if _is_visible(n) and not _leads_back(here / n)]
        prefix = "".join(f"{part}/" for part in here.parts[len(root.parts) :])
        yield prefix, list(filter(_is_visible, files))


def _leads_back(path: Path) -> bool:
    return path.is_symlink() and path.resolve() in {above.resolve() for above in path.parents}


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def _raise(error: OSError) -> None:
    raise error
