"""Which folders are parts of one run, and which runs can be compared."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from math import isclose
from pathlib import Path
from typing import NamedTuple

from sva_jax.datasets.contents import agree
from sva_jax.runs.growing import conflicts, contents_by_video, united
from sva_jax.runs.identity import differences
from sva_jax.runs.store import Record, SettingKey, read_manifest, stored_records

_ROUNDING = 1e-3
# Folders that differ only in these have attacked the same models, within the same bounds.
_OF_THE_ATTACKS = {"seed", "loss", "top5", "crf", "transfer", "save_clips"}


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.manifest = path, read_manifest(path)
        self.experiment = self.manifest["experiment"]

    @cached_property
    def answers(self) -> "_Answers":
        answers = _Answers({}, {}, {})
        for record in stored_records(self.path, self.manifest):
            video, key = record["video"], SettingKey.of(record)
            answers.contents[video] = record.get("content", "")
            answers.clean[video, key.model] = record["clean_margin"] or 0
            answers.attacked[video, key] = record["adversarial_margin"] or 0
        return answers

    def is_comparable(self, other: Folder) -> bool:
        """Whether the videos that both name are the same, and the attacks had the same goal."""
        if self.experiment["targeted"] != other.experiment["targeted"]:
            return False
        ours, theirs = (
            contents_by_video(one.manifest) | one.answers.contents for one in (self, other)
        )
        # A video without a record may have been mended between two starts.
        recorded = self.answers.contents.keys() | other.answers.contents.keys()
        if not all(agree(ours[v], theirs[v]) for v in ours.keys() & theirs.keys() & recorded):
            return False
        # Format 1 has no contents, but one model classifies one video alike.
        models = self.experiment["models"], other.experiment["models"]
        same = models[0].keys() & models[1].keys() - set(differences(*models, {}))
        same = set() if self._conflicts(other) - _OF_THE_ATTACKS else same
        return _are_close(
            {place: margin for place, margin in self.answers.clean.items() if place[1] in same},
            other.answers.clean,
        )

    def shares_videos(self, other: Folder) -> bool:
        return not set(self.manifest["videos"]).isdisjoint(other.manifest["videos"])

    def is_part_of_same_run(self, other: Folder) -> bool:
        ours, theirs = self.answers.attacked, other.answers.attacked
        if different := self._conflicts(other):
            return different <= _OF_THE_ATTACKS and ours.keys().isdisjoint(theirs)
        # Another device may attack a clip a little differently. But a repeat must not vanish.
        return ours.keys() != theirs.keys() or _are_close(ours, theirs)

    def _conflicts(self, other: Folder) -> set[str]:
        return set(conflicts(self.experiment, other.experiment, {}))


class _Answers(NamedTuple):
    contents: dict[str, str]
    clean: dict[tuple[str, str], float]  # margins, by video and model
    attacked: dict[tuple[str, SettingKey], float]


class Run(NamedTuple):
    """Folders in which one title is one model, as from several hosts."""

    folders: list[Folder]
    manifest: Record


def comparable_runs(paths: Sequence[Path]) -> list[list[Run]]:
    """Groups of runs that can share axes."""

    def may_join(folder: Folder, group: list[Folder]) -> bool:
        return any(map(folder.shares_videos, group)) and all(map(folder.is_comparable, group))

    def runs(group: list[Folder]) -> list[Run]:
        parts = _grouped(group, lambda folder, run: all(map(folder.is_part_of_same_run, run)))
        return [Run(same, reduce(united, (one.manifest for one in same))) for same in parts]

    return list(map(runs, _grouped(list(map(Folder, dict.fromkeys(paths))), may_join)))


def _grouped[Member](
    members: list[Member], may_join: Callable[[Member, list[Member]], bool]
) -> list[list[Member]]:
    groups: list[list[Member]] = []
    for member in members:
        if group := next((group for group in groups if may_join(member, group)), None):
            group.append(member)
        else:
            groups.append([member])
    return groups


def _are_close(ours: dict, theirs: dict) -> bool:
    return all(
        isclose(ours[place], theirs[place], rel_tol=_ROUNDING, abs_tol=_ROUNDING)
        for place in ours.keys() & theirs.keys()
    )
