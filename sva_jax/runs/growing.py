"""When two manifests can be one: a run gains models, methods, N, eps and videos."""

from collections.abc import Collection
from typing import Any

from sva_jax.runs.identity import Experiment, differences
from sva_jax.runs.store import Record, SettingKey

_GROWING = ("models", "methods")  # tables by name, in which only shared names must agree


def conflicts(first: Experiment, second: Experiment, defaults: Experiment) -> list[str]:
    """What keeps the records of two experiments from being those of one."""
    without_tables = dict.fromkeys(_GROWING)
    found = differences(*({**one, **without_tables} for one in (first, second, defaults)))
    for table in _GROWING:
        shared = {name: first[table][name] for name in first[table] if name in second[table]}
        if names := differences(shared, {name: second[table][name] for name in shared}, {}):
            found.append(f"{table} by the name {', '.join(map(repr, names))}")
    return found


def united(first: Record, second: Record) -> Record:
    """`second`, after whatever only `first` has."""
    experiment = second["experiment"] | {
        table: first["experiment"][table] | second["experiment"][table] for table in _GROWING
    }
    keys = dict.fromkeys(map(SettingKey.of, first["settings"] + second["settings"]))
    contents = contents_by_video(first)
    for video, content in contents_by_video(second).items():
        known = contents.get(video, "")
        contents[video] = known if known.startswith(content) else content
    missing = dict.fromkeys(first["missing_before_sampling"] + second["missing_before_sampling"])
    return second | {
        "experiment": experiment,
        "licences": first.get("licences", {}) | second.get("licences", {}),
        "hosts": max(first["hosts"], second["hosts"]),
        "settings": [key._asdict() for key in keys],
        "videos": list(contents),
        "contents": list(contents.values()),
        "missing_before_sampling": [video for video in missing if video not in contents],
    }


def recorded_part(
    manifest: Record, settings: Collection[SettingKey], videos: Collection[str]
) -> Record:
    """Without what has no record, so that a mistaken command leaves nothing unfinished behind."""
    names: dict[str, Any] = {
        "models": {key.model for key in settings},
        "methods": {key.method for key in settings},
    }
    if manifest["experiment"]["transfer"]:  # then records name their judges too
        names["models"] = manifest["experiment"]["models"]
    tables = {
        table: {
            name: v for name, v in manifest["experiment"][table].items() if name in names[table]
        }
        for table in _GROWING
    }
    contents = {name: c for name, c in contents_by_video(manifest).items() if name in videos}
    return manifest | {
        "experiment": manifest["experiment"] | tables,
        "hosts": 1,
        "settings": [one for one in manifest["settings"] if SettingKey.of(one) in settings],
        "videos": list(contents),
        "contents": list(contents.values()),
        "missing_before_sampling": [],
    }


def contents_by_video(manifest: Record) -> dict[str, str]:
    contents = manifest["contents"] or [""] * len(manifest["videos"])  # format 1 has none
    return dict(zip(manifest["videos"], contents, strict=True))
