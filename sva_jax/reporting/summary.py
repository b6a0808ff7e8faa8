"""All that a report knows of runs that can be compared."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from sva_jax.reporting import remarks
from sva_jax.reporting.merging import Folder, Run, comparable_runs
from sva_jax.reporting.tallies import ScoreProfiles, Tally, Trial, Victim, verdicts_in
from sva_jax.reporting.worst_case import WorstCases, worst_cases
from sva_jax.runs.store import Record, SettingKey, read_entries, stored_records


@dataclass
class RunSummary:
    title: str
    runs: list[Run]
    videos: dict[str, int]  # each one's number
    models: dict[str, Record] = field(default_factory=dict)  # by their titles in the report
    trials: dict[Trial, Tally] = field(default_factory=dict)  # by model, method, eps and N
    classes: dict[str, dict[int, str]] = field(default_factory=dict)  # each model's, by video
    profiles: ScoreProfiles = field(default_factory=ScoreProfiles)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: list[tuple[str, str]] = field(default_factory=list)  # (video, why it lacks a record)

    @cached_property
    def tallies(self) -> dict[SettingKey, Tally]:
        """The records' own attacks."""
        return {
            trial.setting: tally
            for trial, tally in self.trials.items()
            if trial.kind == "direct" and trial.victim.crf is None
        }

    @cached_property
    def worst(self) -> WorstCases:
        return worst_cases(self.trials, len(self.videos))

    @property
    def folders(self) -> list[Folder]:
        return [folder for run in self.runs for folder in run.folders]


def summarise(folders: Sequence[Path]) -> list[RunSummary]:
    """One summary for each group of runs on the same videos."""
    summaries = list(map(_summarise, comparable_runs(folders)))
    titles = Counter(summary.title for summary in summaries)
    for summary in summaries:
        if titles[summary.title] > 1:
            summary.title += f" ({summary.folders[0].path})"
    return summaries


def _summarise(runs: list[Run]) -> RunSummary:
    videos = dict.fromkeys(video for run in runs for video in run.manifest["videos"])
    summary = RunSummary(runs[0].manifest["dataset"], runs, {v: n for n, v in enumerate(videos)})
    uses = Counter(title for run in runs for title in run.manifest["experiment"]["models"])
    marked: dict[str, set[str]] = {mark: set() for mark in remarks.MARKS}
    lacking: dict[SettingKey, set[str]] = {}
    for run in runs:
        models, place = run.manifest["experiment"]["models"], run.folders[0].path
        titles = {title: f"{title} ({place})" if uses[title] > 1 else title for title in models}
        summary.models |= {titles[title]: model for title, model in models.items()}
        for folder in run.folders:
            _count(folder, titles, summary, marked)
        for folder in run.folders:
            _find_lacking(folder, titles, summary, lacking)
    _put_in_order(summary)

    skipped = {
        entry["video"]: entry["reason"]
        for folder in summary.folders
        for entry in read_entries(folder.path, "skipped")
    }
    missing = dict.fromkeys(v for run in runs for v in run.manifest["missing_before_sampling"])
    summary.left_out = [(video, "missing") for video in missing]
    absent = set().union(*lacking.values())
    summary.left_out += [(v, skipped.get(v, "unfinished")) for v in videos if v in absent]
    unfinished = [key for key, names in lacking.items() if not names <= skipped.keys()]

    beaten, helped = remarks.stronger_than_white_box(summary.worst)
    summary.warnings = remarks.unfinished(runs, summary.left_out, unfinished)
    summary.warnings += [*remarks.doubts(summary.models, summary.trials), *beaten]
    summary.notes = remarks.notes(runs, summary.tallies, marked, summary.left_out)
    summary.notes += [*remarks.shared_clips(summary.tallies, summary.worst), *helped]
    return summary


def _count(
    folder: Folder, titles: dict[str, str], summary: RunSummary, marked: dict[str, set[str]]
) -> None:
    experiment = folder.experiment
    for record in stored_records(folder.path, folder.manifest):
        video, title = summary.videos[record["video"]], titles[record["model"]]
        method = experiment["methods"][record["method"]]
        for trial, verdict, attack in verdicts_in(record, titles):
            if (tally := summary.trials.get(trial)) is None:
                is_own = trial.kind == "direct" and trial.victim.crf is None
                has_top5 = is_own and experiment["top5"] and method["kind"] != "Fewest"
                length = summary.models[title]["spec"]["num_frames"]
                tally = summary.trials[trial] = Tally(method, length, has_top5)
            if video not in tally.outcomes:  # two hosts may both have it
                tally.add(video, verdict, attack)
        summary.classes.setdefault(title, {})[video] = record["label_class"]
        summary.profiles.add(video, title, method, record)
        for mark in filter(record.get, marked):
            marked[mark].add(record["video"])


def _find_lacking(
    folder: Folder, titles: dict[str, str], summary: RunSummary, lacking: dict[SettingKey, set[str]]
) -> None:
    """Adds, for each of the folder's settings, those of its videos that have no record."""
    names = np.array(folder.manifest["videos"], object)
    numbers = np.array([summary.videos[name] for name in names])
    for setting in folder.manifest["settings"]:
        key = SettingKey.of(setting)._replace(model=titles[setting["model"]])
        tally = summary.trials.get(Trial(Victim(key.model), "direct", key))
        lacking.setdefault(key, set()).update(
            names[~np.isin(numbers, tally.videos)] if tally else names
        )


def _put_in_order(summary: RunSummary) -> None:
    models = list(summary.models)
    methods = [name for run in summary.runs for name in run.manifest["experiment"]["methods"]]

    def place(trial: Trial) -> tuple[object, ...]:
        model, method, count, eps = trial.setting
        victim = models.index(trial.victim.model), trial.victim.crf is not None, trial.victim.crf
        return *victim, trial.kind, models.index(model), methods.index(method), eps, count

    summary.trials = {trial: summary.trials[trial] for trial in sorted(summary.trials, key=place)}
