"""Clips for training: from a random time and place in each video, and mirrored at random."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import grain
import numpy as np
from jaxtyping import Int

from sva_jax.core.spec import ClipSpec
from sva_jax.datasets.loading import ahead
from sva_jax.datasets.videos import Video

_MOST_FAULTS_IN_A_ROW = 100


@dataclass(frozen=True, kw_only=True)
class _OffCentre(ClipSpec):
    """Each offset is a share, under 1, of the room that there is to move."""

    offsets: tuple[float, ...]  # in time, down and across

    def source_frames(self, length: int, frame_rate: float | None = None) -> Int[np.ndarray, " T"]:
        frames = super().source_frames(length, frame_rate)
        return frames - frames[0] + int(self.offsets[0] * (length - np.ptp(frames)))

    def crop_corner(self, resized: tuple[int, int]) -> tuple[int, ...]:
        room = np.subtract(resized, self.crop) + 1
        return tuple((room * self.offsets[1:]).astype(int))


def training_batches(
    videos: Sequence[Video],
    spec: ClipSpec,
    batch_size: int,
    steps: range,
    *,
    seed: int,
    flip: bool,
    on_fault: Callable[[str], None],
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each step, the clips and their videos' positions. They depend only on seed and step."""

    def draw(position: int, generator: np.random.Generator) -> tuple[np.ndarray, int]:
        for _ in range(_MOST_FAULTS_IN_A_ROW):
            moved = _OffCentre(**vars(spec), offsets=tuple(generator.random(3).tolist()))
            try:
                clip = videos[position].sample([moved])[0].clip
            except (ValueError, OSError) as error:  # another stands in, so the batch stays full
                on_fault(f"Skipped: {error}")
                position = int(generator.integers(len(videos)))
            else:
                return clip[:, :, ::-1] if flip and generator.random() < 0.5 else clip, position
        raise ValueError(f"{_MOST_FAULTS_IN_A_ROW} videos in a row could not be read.")

    passes = -(-steps.stop * batch_size // len(videos))
    order = grain.MapDataset.range(len(videos)).seed(seed % 2**32).shuffle().repeat(passes)
    drawn = order.random_map(draw)[steps.start * batch_size : steps.stop * batch_size]
    return iter(ahead(drawn, 2 * batch_size).batch(batch_size) if steps else ())
