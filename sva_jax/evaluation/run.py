"""`evaluate`: the loop over a dataset."""

import hashlib
import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sva_jax.datasets.loading import Loaded, load
from sva_jax.engine.classifier import Classifier
from sva_jax.evaluation.accuracy import Accuracy
from sva_jax.evaluation.attacking import Answer, Attacker
from sva_jax.evaluation.config import load_config
from sva_jax.evaluation.finished import Finished
from sva_jax.evaluation.hosts import Hosts, hosts_of_this_program
from sva_jax.evaluation.judging import Judges
from sva_jax.evaluation.model_checks import check_model
from sva_jax.evaluation.plan import Plan, make_plan
from sva_jax.evaluation.records import outcome
from sva_jax.files import PathLike, local_path
from sva_jax.runs.identity import describe_labels
from sva_jax.runs.resuming import occupied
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
    on_stage: Callable[[str], None] = lambda stage: None,
    on_accuracy: Callable[[dict[str, Accuracy]], None] = lambda by_model: None,
    hosts: Hosts | None = None,
    **overrides: Any,
) -> Path:
    """Attacks a dataset under a grid of settings. It computes only what `out` lacks.

    Args:
        config: A TOML file, or the same as a dict.
        out: The folder for the records.
        classifiers: Your own models, by name. They are the default for `models`.
        on_progress: Hears how many records are finished, earlier ones included, and of how many.
            What other hosts are still to do is in neither number.
        on_warning: Hears of skipped and damaged videos, and of accuracy near chance.
        on_stage: Hears what is being done, such as compiling.
        on_accuracy: Hears each model's `clips` so far, and how many are `right` and `robust`.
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
            on_stage("Loading the models and the dataset")
            plan = make_plan(settings, classifiers or {}, _earlier_experiment(store.folder))
            on_stage("Identifying the models and the videos")
            manifest, attacker = plan.manifest(hosts.count), Attacker(plan, on_stage)
            here = Finished(store.folder, plan)
            grown = partial(here.grown, manifest)
            path = store.folder / MANIFEST
            lock.enter_context(occupied(path, manifest, store.has_records, grown, hosts.index))
        labels = describe_labels(plan.videos, *(one.tolist() for one in plan.labels.values()))
        here.done = done = hosts.agree(manifest, labels, here.done)
        order = np.random.default_rng(0).permutation(len(done))  # so a part is a fair sample
        share = hosts.own_share(order[~done[order].all(axis=1)])
        finished = earlier = int(done.sum())
        total, checked = earlier + int((~done[share]).sum()), set[str]()
        on_accuracy(here.accuracy.of(plan.models))
        on_progress(finished, total)
        whole = plan.config.attacks_whole_videos
        loaded = load(plan.videos, share, plan.specs, attacker.batch_size + 1, keep_pictures=whole)
        readable = _without_faults(loaded, plan, store, on_warning)
        for batch in map(list, itertools.batched(readable, attacker.batch_size, strict=False)):
            for title, model in plan.models.items() if finished == earlier else ():
                on_stage(f"Checking {title}")
                check_model(title, model, plan.clip_for(title, batch[0]).clip)
            judges = Judges(plan)
            store.append("videos", (_stamp(one, plan) for one in batch))
            for answers, inherited in attacker.answers(batch, here):
                on_stage("Judging and saving")
                for record in _save(answers, inherited, judges, plan, store):
                    here.add(record)
                    if doubt := _doubt(record["model"], plan, here, checked):
                        on_warning(doubt)
                finished += len(answers) + len(inherited)
                on_accuracy(here.accuracy.of(plan.models))
                on_progress(finished, total)
            for one in batch:
                here.heritage.forget(plan.videos[one.position].name)
    if not finished and hosts.count == 1:
        raise ValueError(f"No video could be read. {out} has the reasons, in skipped-000.jsonl.")
    return Path(out)


def _earlier_experiment(folder: Path) -> Record:
    return read_manifest(folder)["experiment"] if Store(folder, 0).has_records() else {}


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


def _save(
    answers: list[Answer], inherited: list[Record], judges: Judges, plan: Plan, store: Store
) -> list[Record]:
    """Gives the new records. One that was stored before gains only its new judges' verdicts."""
    records, transfers = [*inherited], []
    for answer in answers:
        if answer.is_recorded:
            video, setting = plan.videos[answer.loaded.position], plan.settings[answer.column]
            transfers += [{"video": video.name, **setting.key._asdict(), **judges.verdicts(answer)}]
        else:
            records += [_record(answer, plan, store.folder) | judges.verdicts(answer)]
    for kind, entries in [("records", records), ("transfers", transfers)]:
        if entries:
            store.append(kind, entries)
    return records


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


def _doubt(title: str, plan: Plan, finished: Finished, checked: set[str]) -> str | None:
    """Calls out a model near chance within the first clips, not at the end of a long run."""
    clips, right, _ = finished.accuracy.of([title])[title]
    if clips != _CLIPS_BEFORE_WARNING or title in checked:
        return None
    checked.add(title)
    return chance_warning(title, right, clips, len(plan.models[title].class_names or ()))
