"""`finetune`: the loop over epochs."""

import dataclasses
import itertools
import json
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sva_jax.datasets.loading import load
from sva_jax.datasets.videos import Video
from sva_jax.engine.classifier import Classifier
from sva_jax.engine.sharding import local_shardings
from sva_jax.files import PathLike, staged
from sva_jax.models.loading import Ported, save_model
from sva_jax.runs.config_files import read_config
from sva_jax.runs.resuming import claimed, describe_model, describe_videos, environment
from sva_jax.training.augmenting import training_batches
from sva_jax.training.checkpoints import Diary, open_checkpoints
from sva_jax.training.classes import labels_of, with_head_for
from sva_jax.training.config import Config
from sva_jax.training.step import Trainer

FORMAT_VERSION = 1
_SECONDS_BETWEEN_CHECKPOINTS = 300


def finetune(
    config: PathLike | Mapping[str, Any] | None = None,
    *,
    out: PathLike,
    on_progress: Callable[[int, int], None] = lambda finished, total: None,
    on_epoch: Callable[[dict[str, Any]], None] = lambda epoch: None,
    on_warning: Callable[[str], None] = warnings.warn,
    **overrides: Any,
) -> Path:
    """Trains a ported network on a dataset, and resumes if `out` holds the same run.

    Args:
        config: A TOML file, or the same as a dict.
        out: The folder for the weights, the history and the checkpoint.
        on_progress: Hears how many steps are finished, and of how many.
        on_epoch: Hears each epoch's entry in history.json.
        on_warning: Hears of videos that are left out.
        **overrides: Replace the config's keys, as in `data="videos", epochs=3`.

    Returns:
        The weights file, for `load_model`.
    """
    settings, folder, warn = read_config(Config, config, overrides), Path(out), cache(on_warning)
    everywhere, split = local_shardings()
    if settings.batch_size % (devices := jax.local_device_count()):
        raise ValueError(f"batch_size must be a multiple of the number of devices, {devices}.")
    videos, held_out = (_present(data.videos(), warn) if data else [] for data in settings.splits)
    model = settings.model.load({}, dtype=settings.dtype, protocol=settings.protocol)
    if not isinstance(model.apply_fn, Ported):
        raise ValueError("Only the networks that sva models lists can be fine-tuned.")
    manifest = _manifest(settings, model, videos)
    model = with_head_for(videos, model, settings.seed)
    labels, held_out_labels = labels_of(videos, model), labels_of(held_out, model)

    steps_per_epoch = -(-len(videos) // settings.batch_size)
    trainer = Trainer(
        model.apply_fn.module,  # type: ignore[attr-defined]
        settings.optimiser(steps_per_epoch),
        head_only=settings.train == "head",
        updates_statistics=settings.train == "all" and settings.batch_norm == "update",
    )
    weights, stored = folder / "model.safetensors", folder / "checkpoint"
    has_begun = weights.exists() or any(stored.glob("[0-9]*"))
    with (
        claimed(folder / "finetuning.json", manifest, has_begun=lambda: has_begun),
        open_checkpoints(stored) as checkpoints,
    ):
        state, diary = checkpoints.latest_or(
            jax.device_put(trainer.start(model.params), everywhere)
        )
        if weights.exists() and not diary.step:
            raise FileExistsError(f"{weights} has no checkpoint to resume. Choose another --out.")
        steps, saved_at = range(diary.step, settings.epochs * steps_per_epoch), time.monotonic()
        assert model.spec is not None
        options: Any = {"seed": settings.seed, "flip": settings.flip, "on_fault": warn}
        take_step = trainer.stepper()
        on_progress(diary.step, steps.stop)
        for clips, positions in training_batches(
            videos, model.spec, settings.batch_size, steps, **options
        ):
            state, progress = take_step(state, *jax.device_put((clips, labels[positions]), split))
            diary.add(*map(float, progress))
            if is_epochs_end := diary.step % steps_per_epoch == 0:
                model = dataclasses.replace(model, params=state.variables)
                tally = _validate(model, held_out, held_out_labels, settings.batch_size, warn)
                on_epoch(diary.end_epoch(steps_per_epoch, *tally))
            if is_epochs_end or time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                checkpoints.save(state, diary)
                saved_at = time.monotonic()
            if is_epochs_end and diary.step < steps.stop:
                _publish(weights, model, diary)
            on_progress(diary.step, steps.stop)
        _publish(weights, dataclasses.replace(model, params=state.variables), diary)
    return weights


def _present(videos: list[Video], warn: Callable[[str], None]) -> list[Video]:
    if missing := [video.name for video in videos if not video.exists]:
        warn(f"{len(missing)} of {len(videos)} listed videos are missing, such as {missing[0]}.")
    return [video for video in videos if video.exists]


def _manifest(settings: Config, model: Classifier, videos: list[Video]) -> dict[str, Any]:
    experiment = {
        "model": describe_model(model),
        "videos and labels": describe_videos(videos, [video.label for video in videos]),
        **settings.model_dump(exclude={"data", "validation", "model", "epochs"}),
    }
    config = settings.model_dump(mode="json")
    return {"version": FORMAT_VERSION, "experiment": experiment, "config": config, **environment()}


def _validate(
    model: Classifier,
    videos: Sequence[Video],
    labels: np.ndarray,
    batch_size: int,
    warn: Callable[[str], None],
) -> tuple[int, int]:
    """How many of the videos the model gets right, and how many could be read."""
    assert model.spec is not None
    correct = total = 0
    loading = load(videos, range(len(videos)), [model.spec], prefetch=batch_size)
    while batch := list(itertools.islice(loading, batch_size)):
        for fault in filter(None, (loaded.fault for loaded in batch)):
            warn(f"Skipped: {fault}")
        if batch := [loaded for loaded in batch if not loaded.fault]:
            clips = np.resize([one.clips[0].clip for one in batch], (batch_size, *model.spec.shape))
            predictions = np.argmax(model(jax.device_put(clips, local_shardings()[1])), axis=-1)
            expected = labels[[loaded.position for loaded in batch]]
            correct += int((np.asarray(predictions)[: len(batch)] == expected).sum())
            total += len(batch)
    return correct, total


def _publish(weights: Path, model: Classifier, diary: Diary) -> None:
    save_model(weights, model)
    with staged(weights.with_name("history.json")) as draft:
        history = {"version": FORMAT_VERSION, "epochs": diary.epochs}
        draft.write_text(json.dumps(history, indent=1) + "\n")
