"""Which folders are parts of one run, as from several hosts, and which are runs of their own."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sva_jax.runs.identity import differences, disagreements
from sva_jax.runs.store import read_manifest, read_records, with_grid

_ROUNDING = 1e-3


def group_into_runs(folders: Sequence[Path]) -> list[list[Path]]:
    if len(folders) == 1:
        return [list(folders)]
    runs: list[list[_Part]] = []
    for part in map(_Part, folders):
        if same := next((run for run in runs if all(map(part.belongs_with, run))), None):
            same.append(part)
        else:
            runs.append([part])
    return [[part.folder for part in run] for run in runs]


class _Part:
    def __init__(self, folder: Path) -> None:
        self.folder, manifest = folder, read_manifest(folder)
        self.experiment = with_grid(manifest)
        self.contents = manifest["contents"] or [""] * len(manifest["videos"])
        self.done = np.zeros((len(self.contents), len(manifest["settings"])), bool)
        self.margins = np.zeros((*self.done.shape, 2), np.float32)  # clean, and attacked
        for place, record in read_records(folder, manifest):
            self.done[place] = True
            self.margins[place] = [record[f"{w}_margin"] or 0 for w in ("clean", "adversarial")]
            self.contents[place[0]] = record.get("content", self.contents[place[0]])

    def belongs_with(self, other: "_Part") -> bool:
        if differences(self.experiment, other.experiment, {}):
            return False
        # A video without a record may have been mended between two starts.
        if (self.done | other.done)[disagreements(self.contents, other.contents)].any():
            return False
        both = self.done & other.done
        is_close = np.isclose(self.margins[both], other.margins[both], _ROUNDING, _ROUNDING)
        is_same_clean, is_same_attacked = is_close.all(axis=0)
        # Another device may attack a clip a little differently. But a repeat must not vanish.
        is_a_repeat = np.array_equal(self.done, other.done)
        return bool(is_same_clean and (is_same_attacked or not is_a_repeat))
