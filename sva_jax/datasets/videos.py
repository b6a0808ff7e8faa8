"""A labelled video."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sva_jax.core.spec import ClipSpec
from sva_jax.video.clips import sample_clips
from sva_jax.video.sampling import Footage, SampledClip
from sva_jax.video.timing import DEFAULT_FRAME_RATE


class Generated(NamedTuple):
    """A video that is not on the disk by itself."""

    frames: Callable[[], Any]
    content: str  # "0-", for it has no file, and a hash of whatever decides its frames


class Video(NamedTuple):
    name: str  # its path within the dataset, with forward slashes
    label: str | int  # a class name, or the model's own class number
    source: Path | Generated  # a path is a file's, or a folder's of frames
    frame_rate: float = DEFAULT_FRAME_RATE  # unless it is a file, which has its own
    listed_length: int | None = None

    @property
    def exists(self) -> bool:
        return not isinstance(self.source, Path) or self.source.exists()

    def sample(self, specs: Sequence[ClipSpec], keep_pictures: bool = False) -> list[SampledClip]:
        if isinstance(self.source, Path):
            known: Any = {"frame_rate": self.frame_rate, "listed_length": self.listed_length}
            return sample_clips(self.source, specs, keep_pictures=keep_pictures, **known)
        footage = Footage.of(self.source.frames(), self.frame_rate)
        return [footage.sample(spec, keep_pictures=keep_pictures) for spec in specs]


def each_once(videos: Iterable[Video]) -> list[Video]:
    """Sorted by name, without repeats."""
    by_name: dict[str, Video] = {}
    for video in videos:
        if (other := by_name.setdefault(video.name, video)).label != video.label:
            raise ValueError(f"{video.name} is listed as both {other.label!r} and {video.label!r}.")
    return [by_name[name] for name in sorted(by_name)]
