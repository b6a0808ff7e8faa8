"""Merges hosts' records and counts them, one line at a time."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sva_jax.core.result import Status
from sva_jax.reporting.merging import group_into_runs
from sva_jax.runs.statistics import chance_warning
from sva_jax.runs.store import (
    Record,
    SettingKey,
    host_file,
    read_entries,
    read_manifest,
    read_records,
)
from sva_jax.wording import first_few

_MARKS = {
    "short_video": "shorter than the model expects",
    "damaged_video": "damaged, so read as a player shows them",
}


@dataclass
class Tally:
    """The counts for one setting. Robust means right before and after, with a status of 0."""

    has_top5: bool  # otherwise attacks stopped at top-1, and their top-5 would mislead
    counts: Counter[str] = field(default_factory=Counter)
    sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    largest_change: float = 0
    positions: Counter[int] = field(default_factory=Counter)
    compressed: dict[int, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    transfer: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, record: Record) -> None:
        is_ok = record["status"] == Status.OK
        self.counts.update(_facts(record, is_ok), changed=int(record["psnr"] is not None))
        for name in ("mean_change", "psnr", "cost"):
            self.sums[name] += record[name] or 0
        self.largest_change = max(self.largest_change, record["largest_change"])
        self.positions.update(record["frames"])
        for verdict in record.get("compressed", ()):
            self.compressed[verdict["crf"]].update(_facts(verdict, is_ok))
        for verdict in record.get("transfer", ()):
            self.transfer[verdict["model"]].update(_facts(verdict, is_ok))


def _facts(verdict: Record, is_ok: bool) -> list[str]:
    """What holds of one clip before and after an attack."""
    before, after = (verdict[f"{when}_rank"] or np.inf for when in ("clean", "adversarial"))
    worst = max(before, after)
    facts = {
        "clips": True,
        "flagged": not is_ok or worst == np.inf,
        "clean_top1": before == 1,
        "clean_top5": before <= 5,
        "attacked_top1": is_ok and worst == 1,
        "attacked_top5": is_ok and worst <= 5,
        "fooled": before == 1 and verdict["success"],
    }
    return [fact for fact, holds in facts.items() if holds]


@dataclass
class RunSummary:
    title: str
    manifest: Record
    tallies: dict[SettingKey, Tally]  # in the grid's order, for settings that have records
    warnings: list[str]
    notes: list[str]
    left_out: list[tuple[str, str]]  # (video, why), for each that lacks a record


def summarise(folders: Sequence[Path]) -> list[RunSummary]:
    """One summary for each run."""
    runs = group_into_runs(folders)
    summaries = [_summarise_run(same) for same in runs]
    titles = Counter(summary.title for summary in summaries)
    for summary, same in zip(summaries, runs, strict=True):
        if titles[summary.title] > 1:
            summary.title += f" ({same[0]})"
    return summaries


def _summarise_run(folders: list[Path]) -> RunSummary:
    manifest = read_manifest(folders[0])
    videos, top5 = manifest["videos"], manifest["experiment"]["top5"]
    tallies = {SettingKey.of(setting): Tally(top5) for setting in manifest["settings"]}
    seen = np.zeros((len(videos), len(tallies)), bool)
    marked: dict[str, set[str]] = {mark: set() for mark in _MARKS}
    for folder in folders:
        for place, record in read_records(folder, manifest):
            if not seen[place]:
                seen[place] = True
                tallies[SettingKey.of(record)].add(record)
                for mark in filter(record.get, _MARKS):
                    marked[mark].add(record["video"])

    skipped = {e["video"]: e["reason"] for f in folders for e in read_entries(f, "skipped")}
    left_out = [(video, "missing") for video in manifest["missing_before_sampling"]]
    left_out += [
        (v, skipped.get(v, "unfinished")) for row, v in enumerate(videos) if not seen[row].all()
    ]
    tallies = {key: tally for key, tally in tallies.items() if tally.counts}
    warnings = [*_unfinished(manifest, folders, left_out), *_doubts(manifest, tallies)]
    notes = _notes(manifest, int(seen.any(axis=1).sum()), marked, left_out)
    return RunSummary(manifest["dataset"], manifest, tallies, warnings, notes, left_out)


def _unfinished(
    manifest: Record, folders: list[Path], left_out: list[tuple[str, str]]
) -> list[str]:
    if not (videos := [video for video, why in left_out if why == "unfinished"]):
        return []
    files = [host_file("records", host) for host in range(manifest["hosts"])]
    absent = [name for name in files if not any((folder / name).exists() for folder in folders)]
    hint = f" Not found: {', '.join(absent)}." if absent else ""
    return [
        f"Unfinished: records are missing for {_some(videos)}.{hint} "
        "Resume the run, or add the other hosts' folders."
    ]


def _doubts(manifest: Record, tallies: dict[SettingKey, Tally]) -> list[str]:
    doubts = []
    for title, model in manifest["experiment"]["models"].items():
        own = [tally.counts for key, tally in tallies.items() if key.model == title]
        if own:
            fullest = max(own, key=lambda counts: counts["clips"])
            doubts.append(
                chance_warning(title, fullest["clean_top1"], fullest["clips"], model["classes"])
            )
        if flagged := sum(counts["flagged"] for counts in own):
            doubts.append(
                f"{title} had a zero gradient, NaN or infinity in {flagged} records, "
                "which never count as robust."
            )
    return [doubt for doubt in doubts if doubt]


def _notes(
    manifest: Record, evaluated: int, marked: dict[str, set[str]], left_out: list[tuple[str, str]]
) -> list[str]:
    notes = [f"Videos evaluated: {evaluated}."]
    if manifest["experiment"]["targeted"]:
        notes.append("Targeted: a clip is fooled only if it reaches a wrong class drawn at random.")
    if manifest["experiment"]["whole_video"]:
        notes.append("Whole videos were attacked, so N and the changes are the videos' own.")
    for mark, names in marked.items():
        notes += [f"Evaluated, but {_MARKS[mark]}: {_some(sorted(names))}."] if names else []
    for reason in ("missing", "broken"):
        if videos := [video for video, why in left_out if why == reason]:
            notes.append(f"Skipped as {reason}: {_some(videos)}.")
    if unmatched := manifest["unmatched_classes"]:
        classes = _some(list(unmatched), "class", "classes")
        notes.append(
            f"Left out, having no match in the model: {classes}; "
            f"videos in them: {sum(unmatched.values())}."
        )
    return notes


def _some(names: list[str], one: str = "video", many: str = "videos") -> str:
    return f"{len(names)} {one if len(names) == 1 else many} ({first_few(names)})"
