"""A run's folder: its manifest, and lines of JSON that a crash cannot damage or double."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sva_jax.runs import resuming

FORMAT_VERSION = 2
MANIFEST = "run.json"
# What the earliest runs meant by leaving these keys out.
_IMPLIED = {"pixels": "uint8", "top5": True, "targeted": False}
_IMPLIED |= {"whole_video": False, "crf": [], "transfer": False}

Record = dict[str, Any]


class SettingKey(NamedTuple):
    """A cell of the grid, as records name it."""

    model: str
    method: str
    num_frames: int
    eps: float

    @classmethod
    def of(cls, record: Record) -> "SettingKey":
        return cls(*(record[field] for field in cls._fields))


def host_file(kind: str, host: int) -> str:
    return f"{kind}-{host:03}.jsonl"


def read_manifest(folder: Path) -> Record:
    manifest = resuming.read_manifest(folder / MANIFEST, FORMAT_VERSION)
    return {**manifest, "experiment": _IMPLIED | manifest["experiment"]}


def with_grid(manifest: Record) -> Record:
    """Its experiment and its order of settings. If those are equal, so are records' places."""
    return manifest["experiment"] | {"settings": manifest["settings"]}


def read_entries(folder: Path, kind: str) -> Iterator[Record]:
    """Every host's "records", "videos" or "skipped". A line without its end was cut off."""
    for path in sorted(folder.glob(f"{kind}*.jsonl")):
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.endswith(b"\n") and line.strip():
                    yield resuming.parse_versioned(line, f"{path}, line {number},", FORMAT_VERSION)


def read_records(folder: Path, manifest: Record) -> Iterator[tuple[tuple[int, int], Record]]:
    """Each record, after its (video, setting) place in the manifest's grid."""
    rows = {video: row for row, video in enumerate(manifest["videos"])}
    columns = {SettingKey.of(setting): n for n, setting in enumerate(manifest["settings"])}
    for record in read_entries(folder, "records"):
        video, key = record["video"], SettingKey.of(record)
        if video not in rows or key not in columns:
            raise ValueError(f"{folder} has a record from another run, for {video}.")
        yield (rows[video], columns[key]), record


class Store:
    """One host's share of a run's folder."""

    def __init__(self, folder: Path, host: int) -> None:
        self.folder, self._host = folder, host

    def has_records(self) -> bool:
        return any(self.folder.glob("records*.jsonl"))

    def append(self, kind: str, entries: Iterable[Record]) -> None:
        """Returns once the entries are on the disk."""
        path = self.folder / host_file(kind, self._host)
        lines = (json.dumps({"version": FORMAT_VERSION, **e}, allow_nan=False) for e in entries)
        try:
            with path.open("a+b") as file:
                _drop_unfinished_line(file)
                file.write("".join(f"{line}\n" for line in lines).encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise OSError(
                f"Cannot write {path}: {error.strerror}. The same command resumes."
            ) from error


def _drop_unfinished_line(file: Any) -> None:
    end = whole = file.seek(0, os.SEEK_END)
    while whole and (file.seek(whole - 1), file.read(1))[1] != b"\n":
        whole -= 1
    if whole < end:
        file.truncate(whole)
