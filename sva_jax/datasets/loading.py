"""Choosing a sample of a dataset, and decoding it ahead of the model."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import grain

from sva_jax.core.spec import ClipSpec
from sva_jax.datasets.contents import content_of, stamp_of
from sva_jax.datasets.videos import Video
from sva_jax.video.sampling import SampledClip

_MOST_THREADS = 8


class Loaded(NamedTuple):
    position: int  # in the list of videos
    clips: list[SampledClip]  # one for each spec, or none if there is a fault
    fault: str | None = None
    content: str = ""
    touched: int = 0  # as `stamp_of` gives it, before the content was read


def seeded_bytes(seed: int, name: object) -> bytes:
    """Random bytes that depend on nothing but the seed and the name."""
    return hashlib.sha256(f"{seed}/{name}".encode(errors="surrogateescape")).digest()


def stratified_sample(videos: Sequence[Video], count: int, seed: int) -> list[Video]:
    """One video of each class in turn, so counts differ by at most one while each class lasts.

    A larger sample with the same seed contains the smaller.
    """
    taken: Counter[str | int] = Counter()
    order = {}
    for video in sorted(videos, key=lambda video: seeded_bytes(seed, video.name)):
        taken[video.label] += 1
        order[video.name] = taken[video.label], seeded_bytes(seed, video.label)
    chosen = sorted(videos, key=lambda video: order[video.name])[:count]
    return sorted(chosen, key=lambda video: video.name)


def load(
    videos: Sequence[Video],
    positions: Sequence[int],
    specs: Sequence[ClipSpec],
    prefetch: int,
    keep_pictures: bool = False,
) -> Iterator[Loaded]:
    """These videos in order, with at most `prefetch` of them waiting in memory."""

    def decode(position: int) -> Loaded:
        try:
            video = videos[position]
            touched = stamp_of(video)[1] if video.exists else 0
            clips = video.sample(specs, keep_pictures)
            return Loaded(position, clips, None, content_of(video), touched)
        except (ValueError, OSError) as error:
            return Loaded(position, [], str(error))

    return iter(ahead(grain.MapDataset.source(positions).map(decode), prefetch))


def ahead(dataset: grain.MapDataset, count: int) -> grain.IterDataset:
    """Threads work `count` items ahead. Grain's default of 500 clips would fill the memory."""
    threads = min(count, _MOST_THREADS)
    return dataset.to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=count))
