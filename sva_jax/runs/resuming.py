"""A folder that holds one run: the same run may go on in it, and no other."""

import dataclasses
import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import jax

from sva_jax import __version__
from sva_jax.engine.classifier import Classifier
from sva_jax.files import staged
from sva_jax.runs.identity import Experiment, differences

Manifest = dict[str, Any]  # with a "version", and an "experiment" that a resumed run must match

_OF_THE_START = ("config", "versions", "device")
# I3D's sampling as runs of format 1 stored it, and as it is now.
_I3D_SAMPLING = {"stride": (2, 1), "frame_rate": (None, 25)}


@contextmanager
def claimed(
    path: Path,
    manifest: Manifest,
    *,
    defaults: Experiment,
    has_begun: Callable[[], bool],
    check_videos: Callable[[Manifest], None],
) -> Iterator[None]:
    """Writes the manifest at `path`, unless another run has begun there.

    `check_videos` gets the earlier manifest.
    """

    def resumed() -> Manifest:
        earlier = read_manifest(path, manifest["version"])
        if different := differences(earlier["experiment"], manifest["experiment"], defaults):
            raise another_run(path.parent, f"other {', '.join(different)} (see its {path.name})")
        check_videos(earlier)
        return manifest

    with occupied(path, manifest, has_begun, resumed):
        yield


@contextmanager
def occupied(
    path: Path,
    manifest: Manifest,
    has_begun: Callable[[], bool],
    resumed: Callable[[], Manifest],
    host: int = 0,
) -> Iterator[None]:
    """Writes `manifest` at `path` or, if a run has begun there, what `resumed` gives.

    The folder stays locked until the block or this process ends, however it ends.
    """
    folder = path.parent
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / f".lock-{host:03}").acquire(blocking=False)
    except filelock.Timeout:
        raise BlockingIOError(f"Another run is writing to {folder} right now.") from None
    with lock:
        if has_begun():
            earlier = read_manifest(path, manifest["version"])
            manifest = resumed() | {key: earlier[key] for key in _OF_THE_START}
        elif path.exists():  # a run that never began may be replaced, but no stranger's file
            read_manifest(path, manifest["version"])
        with staged(path) as draft:
            draft.write_text(json.dumps(manifest, indent=1, allow_nan=False) + "\n")
        yield


def another_run(folder: Path, difference: str) -> FileExistsError:
    return FileExistsError(f"{folder} holds a run with {difference}. Choose another --out.")


def sampling_as_before(model: Classifier, earlier: Any, chosen: Collection[str]) -> Classifier:
    """A run that began under I3D's former default goes on under it, but for `chosen` fields."""
    if not earlier or getattr(model.apply_fn, "architecture", None) != "i3d":
        return model
    assert model.spec is not None
    former: Any = {
        field: values[0]
        for field, values in _I3D_SAMPLING.items()
        if field not in chosen and (earlier["spec"][field], getattr(model.spec, field)) == values
    }
    return dataclasses.replace(model, spec=dataclasses.replace(model.spec, **former))


def read_manifest(path: Path, newest_version: int) -> Manifest:
    if not path.is_file():
        raise FileNotFoundError(f"{path.parent} has no {path.name}, so it does not hold this run.")
    manifest = parse_versioned(path.read_bytes(), str(path), newest_version)
    if "experiment" not in manifest:
        raise ValueError(f"{path} is not from sva.")
    return {"contents": [], **manifest}


def parse_versioned(text: bytes, place: str, newest_version: int) -> dict[str, Any]:
    try:
        entry = json.loads(text)
        is_newer = entry["version"] > newest_version
    except ValueError, KeyError, TypeError, RecursionError:
        raise ValueError(f"{place} is damaged, or is not from sva.") from None
    if is_newer:
        raise ValueError(f"{place} has format version {entry['version']}, so upgrade sva_jax.")
    return entry


def environment() -> dict[str, Any]:
    libraries = {name: version(name) for name in ("jax", "jaxlib", "flax", "av")}
    return {
        "versions": {"sva_jax": __version__, **libraries},
        "device": jax.local_devices()[0].device_kind,
    }
