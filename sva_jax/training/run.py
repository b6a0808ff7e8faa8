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
from sva_jax.files import PathLike, local_path, staged
from sva_jax.models.loading import Ported, save_model
from sva_jax.runs.config_files import read_config
from sva_jax.runs.identity import describe_contents, describe_labels, describe_model, disagreements
from sva_jax.runs.resuming import (
    Manifest,
    another_run,
    claimed,
    environment,
    read_manifest,
    sampling_as_before,
)
from sva_jax.training.augmenting import training_batches
from sva_jax.training.checkpoints import TrainingLog, open_checkpoints
from sva_jax.training.classes import labels_of, with_head_for
from sva_jax.training.config import Config
from sva_jax.training.splits import training_and_validation
from sva_jax.training.step import Trainer
from sva_jax.wording import first_few

FORMAT_VERSION = 2
MANIFEST = "finetuning.json"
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
    settings, warn = read_config(Config, config, overrides), cache(on_warning)
    folder, (everywhere, split) = local_path(out), local_shardings()
    if settings.batch_size % (devices := jax.local_device_count()):
        raise ValueError(f"batch_size must be a multiple of the number of devices, {devices}.")
    settings.data.check_present()
    weights, stored = folder / "model.safetensors", folder / "checkpoint"
    has_begun = weights.exists() or any(stored.glob("[0-9]*"))
    model = settings.model.load(
        {},
        lambda: [video.label for video in settings.splits[0].videos()],
        dtype=settings.dtype,
        protocol=settings.protocol,
    )
    if not isinstance(model.apply_fn, Ported):
        raise ValueError("Only the networks that sva models lists can be fine-tuned.")
    if has_begun:
        earlier = read_manifest(folder / MANIFEST, FORMAT_VERSION)["experiment"]["model"]
        model = sampling_as_before(model, earlier, settings.model.spec)
    if settings.attack:
        settings.attack.check(model)
    videos, held_out = training_and_validation(settings, model.class_names or (), warn)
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

    def check_videos(earlier: Manifest) -> None:
        if places := disagreements(earlier["contents"], manifest["contents"]):
            names = first_few([videos[place].name for place in places])
            raise another_run(folder, f"other videos by these names: {names}")

    with (
        claimed(
            folder / MANIFEST,
            manifest,
            defaults=Config.defaults(manifest["experiment"]),
            has_begun=lambda: has_begun,
            check_videos=check_videos,
        ),
        open_checkpoints(stored) as checkpoints,
    ):
        state, log = checkpoints.latest_or(jax.device_put(trainer.start(model.params), everywhere))
        if weights.exists() and not log.step:
            raise FileExistsError(f"{weights} has no checkpoint to resume. Choose another --out.")
        steps, saved_at = range(log.step, settings.epochs * steps_per_epoch), time.monotonic()
        assert model.spec is not None
        options: Any = {"seed": settings.seed, "flip": settings.flip, "on_fault": warn}
        take_step = trainer.stepper()
        on_progress(log.step, steps.stop)
        for clips, positions in training_batches(
            videos, model.spec, settings.batch_size, steps, **options
        ):
            batch, classes = jax.device_put((clips, labels[positions]), split)
            if settings.attack:
                model = dataclasses.replace(model, params=state.variables)
                batch = settings.attack.attacked(model, batch, classes, settings.seed, log.step)
            state, progress = take_step(state, batch, classes)
            log.add(*map(float, progress))
            if is_epochs_end := log.step % steps_per_epoch == 0:
                model = dataclasses.replace(model, params=state.variables)
                tally = _validate(model, held_out, held_out_labels, settings.batch_size, warn)
                on_epoch(log.end_epoch(steps_per_epoch, *tally))
            if is_epochs_end or time.monotonic() - saved_at > _SECONDS_BETWEEN_CHECKPOINTS:
                checkpoints.save(state, log)
                saved_at = time.monotonic()
            if is_epochs_end and log.step < steps.stop:
                _publish(weights, model, log)
            on_progress(log.step, steps.stop)
        _publish(weights, dataclasses.replace(model, params=state.variables), log)
    return weights


def _manifest(settings: Config, model: Classifier, videos: list[Video]) -> dict[str, Any]:
    experiment = {
        "model": describe_model(model),
        "videos and labels": describe_labels(videos, [video.label for video in videos]),
        "frame_rate": settings.data.frame_rate,
        **settings.model_dump(exclude={"data", "validation", "model", "epochs"}),
    }
    return {
        "version": FORMAT_VERSION,
        "experiment": experiment,
        "config": settings.model_dump(mode="json"),
        **environment(),
        "contents": describe_contents(videos),
    }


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
    for read in itertools.batched(loading, batch_size, strict=False):
        for fault in filter(None, (loaded.fault for loaded in read)):
            warn(f"Skipped: {fault}")
        if batch := [loaded for loaded in read if not loaded.fault]:
            clips = np.resize([one.clips[0].clip for one in batch], (batch_size, *model.spec.shape))
            predictions = np.argmax(model(jax.device_put(clips, local_shardings()[1])), axis=-1)
            expected = labels[[loaded.position for loaded in batch]]
            correct += int((np.asarray(predictions)[: len(batch)] == expected).sum())
            total += len(batch)
    return correct, total


def _publish(weights: Path, model: Classifier, log: TrainingLog) -> None:
    save_model(weights, model)
    with staged(weights.with_name("history.json")) as draft:
        history = {"version": FORMAT_VERSION, "epochs": log.epochs}
        draft.write_text(json.dumps(history, indent=1) + "\n")
