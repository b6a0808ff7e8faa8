"""When each frame of a video is shown.

Times are whole milliseconds, which is all that Matroska stores. The frames that a clip takes depend
on nothing finer, so a saved video gives the same clip as its source.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np
from jaxtyping import Int

from sva_jax.core.spec import ClipSpec

DEFAULT_FRAME_RATE = 25  # FFmpeg's, for pictures that have none
_NTSC = Fraction(1000, 1001)


@dataclass(frozen=True, eq=False)
class Timing:
    times: Int[np.ndarray, " frame"]  # from the first frame
    end: int  # of the last frame
    start: float = 0  # of the first frame, in seconds on the file's own clock

    @classmethod
    def steady(cls, length: int, frame_rate: float | Fraction) -> Timing:
        if not 0.001 <= frame_rate <= 100_000:
            raise ValueError(f"A frame rate is from 0.001 to 100,000 a second, not {frame_rate}.")
        period = 1 / Fraction(frame_rate).limit_denominator(1001)
        times = _milliseconds(np.arange(length + 1), period)
        return cls(times[:-1], int(times[-1]))

    @classmethod
    def from_stamps(
        cls,
        stamps: Sequence[int | None],
        tick: Fraction,
        *,
        nominal_rate: Fraction,
        last_duration: int = 0,
        longest_step: float = np.inf,
    ) -> Timing:
        """From a file's timestamps. Where they are absent or jump, the usual step is taken."""
        steps = np.diff(np.array(stamps, float))
        is_sound = (steps >= 0) & (steps <= longest_step / float(tick))
        start = float((stamps[0] or 0) * tick)
        if not steps[is_sound].any():
            return replace(cls.steady(len(stamps), nominal_rate), start=start)
        usual = np.median(steps[is_sound])
        steps = np.append(np.where(is_sound, steps, usual), max(usual, last_duration))
        times = _milliseconds(np.cumulative_sum(steps, include_initial=True).round(), tick)
        return cls(times[:-1], int(times[-1]), start)

    @cached_property
    def steady_rate(self) -> Fraction | None:
        """The simplest rate that puts every frame within a millisecond of its time, if any does."""

        def misfit(rate: Fraction) -> int:
            return np.abs(_milliseconds(np.arange(len(self.times)), 1 / rate) - self.times).max()

        mean = self._mean_rate
        usual = Fraction(round(mean)), round(mean / _NTSC) * _NTSC, mean.limit_denominator(10)
        best = min((rate for rate in usual if rate), key=misfit, default=mean)
        return next((rate for rate in (best, mean) if misfit(rate) <= 1), None)

    @property
    def frame_rate(self) -> Fraction:
        return self.steady_rate or self._mean_rate

    @property
    def _mean_rate(self) -> Fraction:
        if span := int(self.times[-1]):
            return Fraction(1000 * (len(self.times) - 1), span)
        return Fraction(1000 * len(self.times), max(self.end, 1))

    def frames_for(self, spec: ClipSpec) -> tuple[Int[np.ndarray, " T"], bool]:
        """The numbers of the frames that `spec` takes, and whether the video is too short."""
        if self.steady_rate or not spec.frame_rate or spec.sampling == "authors":
            video = len(self.times), float(self.frame_rate)
            return spec.source_frames(*video), spec.is_short(*video)
        # The video as if converted to the spec's rate. A frame that is a little late counts.
        period = 1000 / spec.frame_rate
        slack = min(period, np.median(np.diff(self.times))) / 2
        length = int((self.times[-1] + slack) / period) + 1
        moments = spec.source_frames(length) * period + slack
        return np.searchsorted(self.times, moments, side="right") - 1, spec.is_short(length)


def _milliseconds(ticks: np.ndarray, tick: Fraction) -> np.ndarray:
    """Rounded in integers, so that equal times give the same whatever their unit."""
    twice = ticks.astype(np.int64) * (2000 * tick.numerator) // tick.denominator
    return (twice + 1) // 2
