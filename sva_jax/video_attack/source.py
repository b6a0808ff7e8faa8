"""Turns a sampled video into an ordinary attack's inputs, and that attack's result back."""

import dataclasses
from functools import cached_property
from typing import Any

import jax
import numpy as np

from sva_jax.core.result import Result, Status
from sva_jax.core.verdict import decide
from sva_jax.engine.classifier import Classifier
from sva_jax.runs.programs import classify
from sva_jax.runs.rulings import ruling
from sva_jax.video.resize import Taps
from sva_jax.video.sampling import SampledClip
from sva_jax.video_attack.attacked import AttackedVideo
from sva_jax.video_attack.source_model import source_model

_SIZE_STEP = 32  # windows are padded to multiples of this, so that fewer sizes need compiling


class Source:
    """Attack `model` on `frames`, the parts of the sampled pictures that the crop reads."""

    def __init__(self, model: Classifier, sampled: SampledClip) -> None:
        assert sampled.pictures is not None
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
        self.frames = np.zeros((len(pictures), rows.shape[1], columns.shape[1], 3), np.uint8)
        for frame, picture in zip(self.frames, pictures, strict=True):
            frame[self._unpadded] = picture.pixels[self._window]

        self.model = source_model(model, rows, columns, self._sources)

    @cached_property
    def clean_logits(self) -> np.ndarray:
        return classify(self._model, self._sampled.clip)

    def attacked(
        self, found: Result, label: int, target: int | None, top_k: int = 1
    ) -> AttackedVideo:
        """From the result on `frames`. It is judged again, on the clips that the files give."""
        chosen, changes = found.frames[found.frames >= 0], {}
        for frame, number in zip(chosen, self._numbers[chosen].tolist(), strict=True):
            pixels = self._pictures[number].pixels.copy()
            pixels[self._window] = found.adversarial[frame][self._unpadded]
            changes[number] = self._pictures[number]._replace(pixels=pixels)
        clip = self._sampled.clip_after(changes)
        logits, is_sure = ruling(self._model, clip, jax.random.key(1), label, target, top_k)
        status = found.status if is_sure else Status.UNDECIDED
        # A random model's are from the engine's draws, of the very same clip.
        clean_logits = found.clean_logits if self._model.random else self.clean_logits
        verdict = decide(clean_logits, logits, label, target, status, top_k)  # type: ignore[arg-type]
        as_clip: dict[str, Any] = {
            "frames": self._first_places[chosen],
            "mask": found.mask[self._sources],
            "scores": found.scores[self._sources],
            "adversarial": clip,
            **verdict._asdict(),
        }
        result = jax.device_get(dataclasses.replace(found, **as_clip))
        return AttackedVideo(result, self._sampled, changes)


def _window(taps: Taps) -> tuple[np.ndarray, slice]:
    """The inputs that a resampling reads, and the resampling as a matrix on those alone."""
    weights = taps.weights[..., 0, 0]
    read = taps.sources[weights > 0]
    start, stop = int(read.min()), int(read.max()) + 1
    matrix = np.zeros((weights.shape[1], -((start - stop) // _SIZE_STEP) * _SIZE_STEP), np.float32)
    matrix[np.nonzero(weights)[1], read - start] = weights[weights > 0]
    return matrix, slice(start, stop)
