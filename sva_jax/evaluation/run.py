"""`evaluate`: the loop over a dataset."""

import hashlib
import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from sva_jax.datasets.loading import Loaded, load
from sva_jax.engine.classifier import Classifier
from sva_jax.evaluation.attacking import Answer, Attacker
from sva_jax.evaluation.config import Config, load_config
from sva_jax.evaluation.finished import Finished
from sva_jax.evaluation.hosts import Hosts, hosts_of_this_program
from sva_jax.evaluation.judging import Judges
from sva_jax.evaluation.model_checks import check_model
from sva_jax.evaluation.plan import Plan, make_plan
from sva_jax.evaluation.records import outcome
from sva_jax.files import PathLike, local_path
from sva_jax.runs.resuming import claimed
from sva_jax.runs.statistics import chance_warning
from sva_jax.runs.store import MANIFEST, Record, Store, read_entries, read_manifest

_CLIPS_BEFORE_WARNING = 20


def evaluate(
    config: PathLike | Mapping[str, Any] | None = None,
    *,
    out: PathLike,
    classifiers: Mapping[str, Classifier] | None = None,
    on_progress: Callable[[int, int], None] = lambda finished, total: None,
    on_warning: Callable[[str], None] = warnings.warn,
    hosts: Hosts | None = None,
    **overrides: Any,
) -> Path:
    """Attacks a dataset under a grid of settings, and resumes if `out` holds the same run.

    Args:
        config: A TOML file, or the same as a dict.
        out: The folder for the records.
        classifiers: Your own models, by name. They are the default for `models`.
        on_progress: Hears how many of this host's records are finished, and of how many.
        on_warning: Hears of skipped and damaged videos, and of accuracy near chance.
        hosts: Those that share the work. The default is the processes of `jax.distributed`.
        **overrides: Replace the config's keys, as in `data="videos", frames=[1, 2]`.

    Returns:
        `out`, for `write_report`.
    """
    if classifiers and config is None:
        overrides.setdefault("models", list(classifiers))
    hosts = hosts or hosts_of_this_program()
    with ExitStack() as lock:
        with hosts.telling_of_failure():
            store, settings = Store(local_path(out), hosts.index), load_config(config, **overrides)
            plan = make_plan(settings, classifiers or {}, _earlier_models(store.folder))
            manifest, attacker = plan.manifest(hosts.count), Attacker(plan)
            here = Finished(store.folder, plan)
            lock.enter_context(
                claimed(
                    store.folder / MANIFEST,
                    manifest,
                    defaults=Config.defaults(manifest["experiment"]) | {"whole_video": False},
                    has_begun=store.has_records,
                    check_videos=lambda earlier: here.read(manifest),
                    host=hosts.index,
                )
            )
        done = hosts.agree(manifest, here.done)
        order = np.random.default_rng(0).permutation(len(done))  # so a part is a fair sample
        share = hosts.own_share(order[~done[order].all(axis=1)])
        total, finished = int((~done[share]).sum()), 0
        on_progress(finished, total)
        whole = plan.config.attacks_whole_videos
        loaded = load(plan.videos, share, plan.specs, attacker.batch_size + 1, keep_pictures=whole)
        readable = _without_faults(loaded, plan, store, on_warning)
        accuracy = _EarlyAccuracy(plan, on_warning)
        while batch := list(itertools.islice(readable, attacker.batch_size)):
            if not finished:
                for title, model in plan.models.items():
                    check_model(title, model, plan.clip_for(title, batch[0]).clip)
            judges = Judges(plan)
            store.append("videos", (_stamp(one, plan) for one in batch))
            for answers in attacker.answers(batch, done):
                records = [
                    _record(one, plan, store.folder) | judges.verdicts(one) for one in answers
                ]
                store.append("records", records)
                accuracy.watch(records)
                finished += len(records)
                on_progress(finished, total)
    if not finished and not done.any() and hosts.count == 1:
        raise ValueError(f"No video could be read. {out} has the reasons, in skipped-000.jsonl.")
    return Path(out)


def _earlier_models(folder: Path) -> Record:
    return read_manifest(folder)["experiment"]["models"] if Store(folder, 0).has_records() else {}


def _without_faults(
    videos: Iterator[Loaded], plan: Plan, store: Store, warn: Callable[[str], None]
) -> Iterator[Loaded]:
    """Notes each bad video once. It is tried again on resuming, in case it has been mended."""
    noted = {entry["video"] for entry in read_entries(store.folder, "skipped")}
    for loaded in videos:
        video = plan.videos[loaded.position]
        if loaded.fault is None:
            if damage := loaded.clips[0].footage.damage:
                warn(f"{video.name} {damage}")
            yield loaded
        elif video.name not in noted:
            reason = "broken" if video.exists else "missing"
            store.append(
                "skipped", [{"video": video.name, "reason": reason, "detail": loaded.fault}]
            )
            if video.exists:  # the report counts the missing ones, of which there can be thousands
                warn(f"Skipped: {loaded.fault}")


def _stamp(loaded: Loaded, plan: Plan) -> Record:
    return {"video": plan.videos[loaded.position].name, "touched": loaded.touched}


def _record(answer: Answer, plan: Plan, folder: Path) -> Record:
    position = answer.loaded.position
    video, key = plan.videos[position], plan.settings[answer.column].key
    label, names = int(plan.labels[key.model][position]), plan.models[key.model].class_names
    record = {
        "video": video.name,
        "content": answer.loaded.content,
        **key._asdict(),
        **outcome(answer.attacked, label, names or ()),
    }
    if (target := plan.target(key.model, position)) is not None:
        record["target"] = target
    if plan.config.save_clips:  # before its record, so that a record always has its clip
        setting = f"{key.model}-{key.method}-N{key.num_frames}-eps{key.eps * 255:g}"
        record["clip"] = f"clips/{_file_name(setting)}/{_file_name(video.name)}.mkv"
        answer.attacked.write(folder / record["clip"])
    return record


def _file_name(text: str) -> str:
    """Readable, safe on any file system, and different for different texts."""
    digest = hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9+_-]+', '_', text)[-100:]}-{digest}"


class _EarlyAccuracy:
    """Calls out a model near chance within the first clips, not at the end of a long run."""

    def __init__(self, plan: Plan, warn: Callable[[str], None]) -> None:
        self._plan, self._warn = plan, warn
        self._correct: dict[str, dict[str, bool]] = {title: {} for title in plan.models}

    def watch(self, records: list[Record]) -> None:
        for record in records:
            title, seen = record["model"], self._correct[record["model"]]
            if len(seen) < _CLIPS_BEFORE_WARNING and record["video"] not in seen:
                seen[record["video"]] = record["clean_rank"] == 1
                classes = len(self._plan.models[title].class_names or ())
                warning = chance_warning(title, sum(seen.values()), len(seen), classes)
                if warning and len(seen) == _CLIPS_BEFORE_WARNING:
                    self._warn(warning)
