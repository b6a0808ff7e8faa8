"""A run's folder: its manifest, and lines of JSON that a crash cannot damage or double."""

import json
import os
from collections import defaultdict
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
    def of(cls, record: Record) -> SettingKey:
        return cls(record["model"], record["method"], record["num_frames"], record["eps"])


def host_file(kind: str, host: int) -> str:
    return f"{kind}-{host:03}.jsonl"


def read_manifest(folder: Path) -> Record:
    """In the present format, whichever it was stored in."""
    manifest = resuming.read_manifest(folder / MANIFEST, FORMAT_VERSION)
    experiment = _IMPLIED | manifest["experiment"]
    if isinstance(experiment["methods"], list):  # from before runs could grow
        names = dict.fromkeys(setting["method"] for setting in manifest["settings"])
        experiment["methods"] = dict(zip(names, experiment["methods"], strict=False))
        for key in ("frames", "eps", "videos and labels"):
            experiment.pop(key, None)
    return {**manifest, "experiment": experiment}


def read_entries(folder: Path, kind: str) -> Iterator[Record]:
    """Every host's entries of one kind, such as "records". A line without its end was cut off."""
    for path in sorted(folder.glob(f"{kind}*.jsonl")):
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.endswith(b"\n") and line.strip():
                    yield resuming.parse_versioned(line, f"{path}, line {number},", FORMAT_VERSION)


def stored_records(folder: Path, manifest: Record) -> Iterator[Record]:
    """Each record, with the verdicts of any models that were added after it."""
    videos, settings = set(manifest["videos"]), set(map(SettingKey.of, manifest["settings"]))
    later: dict[tuple[str, SettingKey], list[Record]] = defaultdict(list)
    for entry in read_entries(folder, "transfers"):
        later[entry["video"], SettingKey.of(entry)] += entry["transfer"]
    for record in read_entries(folder, "records"):
        video, key = record["video"], SettingKey.of(record)
        if video not in videos or key not in settings:
            raise ValueError(f"{folder} has a record from another run, for {video}.")
        if added := later.get((video, key)):
            verdicts = added + record.get("transfer", [])
            record["transfer"] = list({verdict["model"]: verdict for verdict in verdicts}.values())
        yield record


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
