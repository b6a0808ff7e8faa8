"""Turns a sampled video into an ordinary attack's inputs, and that attack's result back."""

import dataclasses
import itertools
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import jax
import numpy as np

from sva_jax.core.result import Result, Status
from sva_jax.core.verdict import decide
from sva_jax.defences.defend import Defended
from sva_jax.engine.classifier import Classifier
from sva_jax.runs.programs import classify
from sva_jax.runs.rulings import ruling
from sva_jax.video.compression import H264, compressed
from sva_jax.video.pictures import Picture
from sva_jax.video.resize import Taps
from sva_jax.video.sampling import Footage, SampledClip
from sva_jax.video_attack.attacked import AttackedVideo
from sva_jax.video_attack.source_codec import behind_codec
from sva_jax.video_attack.source_model import source_model

_SIZE_STEP = 32  # windows are padded to multiples of this, so that fewer sizes need compiling


class Source:
    """Attack `model` on `frames`, the parts of the sampled pictures that the crop reads."""

    def __init__(self, model: Classifier, sampled: SampledClip) -> None:
        assert sampled.pictures is not None
        self._crf, model = split_off_encoder(model)
        self._model, self._sampled, self._pictures = model, sampled, sampled.pictures
        self._numbers, self._first_places, self._sources = np.unique(
            sampled.source_frames, return_index=True, return_inverse=True
        )
        first, *_ = pictures = [self._pictures[number] for number in self._numbers.tolist()]
        if any(picture.pixels.shape != first.pixels.shape for picture in pictures):
            raise ValueError("The video's frames change size, so only its clip can be attacked.")
        (rows, down), (columns, across) = map(_window, sampled.resize_of(first))
        self._window = down, across
        self._unpadded = np.s_[: down.stop - down.start, : across.stop - across.start]
        self._shape = len(pictures), rows.shape[1], columns.shape[1], 3
        self.frames = self._frames_of(pictures)

        self.model = source_model(model, rows, columns, self._sources)
        if self._crf is not None:
            self._round_trip = self._after_h264
            self.model = behind_codec(self.model, self._round_trip)

    @cached_property
    def clean_logits(self) -> np.ndarray:
        return classify(self._model, self._clip_as_judged({}))

    def attacked(
        self, found: Result, label: int, target: int | None, top_k: int = 1
    ) -> AttackedVideo:
        """From the result on `frames`. It is judged again, on the clips that the files give."""
        chosen = found.frames[found.frames >= 0]
        changes = self._changes(found.adversarial, chosen)
        judged = self._clip_as_judged(changes)
        logits, is_sure = ruling(self._model, judged, jax.random.key(1), label, target, top_k)
        status = found.status if is_sure else Status.UNDECIDED
        # A random model's are from the engine's draws, of the very same clip.
        clean_logits = found.clean_logits if self._model.random else self.clean_logits
        verdict = decide(clean_logits, logits, label, target, status, top_k)  # type: ignore[arg-type]
        as_clip: dict[str, Any] = {
            "frames": self._first_places[chosen],
            "mask": found.mask[self._sources],
            "scores": found.scores[self._sources],
            "adversarial": judged if self._crf is None else self._sampled.clip_after(changes),
            **verdict._asdict(),
        }
        result = jax.device_get(dataclasses.replace(found, **as_clip))
        return AttackedVideo(result, self._sampled, changes)

    def _frames_of(self, pictures: Iterable[Picture]) -> np.ndarray:
        frames = np.zeros(self._shape, np.uint8)
        for frame, picture in zip(frames, pictures, strict=True):
            frame[self._unpadded] = picture.pixels[self._window]
        return frames

    def _changes(self, frames: Any, chosen: Any) -> dict[int, Picture]:
        changes = {}
        for frame, number in zip(chosen, self._numbers[chosen].tolist(), strict=True):
            pixels = self._pictures[number].pixels.copy()
            pixels[self._window] = frames[frame][self._unpadded]
            changes[number] = self._pictures[number]._replace(pixels=pixels)
        return changes

    def _clip_as_judged(self, changes: dict[int, Picture]) -> np.ndarray:
        if self._crf is None:
            return self._sampled.clip_after(changes)
        return self._compressed(changes).sample(self._sampled.spec).clip

    def _compressed(self, changes: dict[int, Picture]) -> Footage:
        assert self._crf is not None
        return compressed(self._sampled.footage.changed(self._pictures | changes), self._crf)

    def _after_h264(self, frames: np.ndarray) -> np.ndarray:
        pictures = self._compressed(self._changes(frames, np.arange(len(frames)))).pictures()
        is_sampled = np.isin(np.arange(self._numbers[-1] + 1), self._numbers)
        return self._frames_of(itertools.compress(pictures, is_sampled))


def split_off_encoder(model: Classifier) -> tuple[int | None, Classifier]:
    """The CRF of any `H264` before the model, which meets the video itself, and the rest."""
    if isinstance(defended := model.apply_fn, Defended) and isinstance(defended.defence, H264):
        return defended.defence.crf, dataclasses.replace(model, apply_fn=defended.inner)
    return None, model


def _window(taps: Taps) -> tuple[np.ndarray, slice]:
    """The inputs that a resampling reads, and the resampling as a matrix on those alone."""
    weights = taps.weights[..., 0, 0]
    read = taps.sources[weights > 0]
    start, stop = int(read.min()), int(read.max()) + 1
    matrix = np.zeros((weights.shape[1], -((start - stop) // _SIZE_STEP) * _SIZE_STEP), np.float32)
    matrix[np.nonzero(weights)[1], read - start] = weights[weights > 0]
    return matrix, slice(start, stop)
