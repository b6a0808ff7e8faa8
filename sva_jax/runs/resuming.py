"""A folder that holds one run: the same run may go on in it, and no other."""

import dataclasses
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from sva_jax import __version__
from sva_jax.datasets.videos import Video
from sva_jax.engine.classifier import Classifier
from sva_jax.files import staged

Manifest = dict[str, Any]  # with a "version", and an "experiment" that a resumed run must match


@contextmanager
def claimed(
    path: Path,
    manifest: Manifest,
    *,
    has_begun: Callable[[], bool],
    implied: Mapping[str, Any] | None = None,
    host: int = 0,
) -> Iterator[None]:
    """Writes the manifest at `path` or, once the run has begun, checks that it is the same.

    `implied` has the values of keys that an earlier manifest may lack. The folder stays locked
    until the block or this process ends, however it ends.
    """
    folder = path.parent
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / f".lock-{host:03}").acquire(blocking=False)
    except filelock.Timeout:
        raise BlockingIOError(f"Another run is writing to {folder} right now.") from None
    with lock:
        if has_begun():
            earlier = {**(implied or {}), **read_manifest(path, manifest["version"])["experiment"]}
            now = json.loads(json.dumps(manifest["experiment"]))
            if different := [name for name, value in earlier.items() if now.get(name) != value]:
                raise FileExistsError(
                    f"{folder} holds a run with other {', '.join(different)} (see its "
                    f"{path.name}). Choose another --out."
                )
        else:
            if path.exists():  # a run that never began may be replaced, but no stranger's file
                read_manifest(path, manifest["version"])
            with staged(path) as draft:
                draft.write_text(json.dumps(manifest, indent=1) + "\n")
        yield


def read_manifest(path: Path, newest_version: int) -> Manifest:
    if not path.is_file():
        raise FileNotFoundError(f"{path.parent} has no {path.name}, so it does not hold this run.")
    manifest = parse_versioned(path.read_bytes(), str(path), newest_version)
    if "experiment" not in manifest:
        raise ValueError(f"{path} is not from sva.")
    return manifest


def parse_versioned(text: bytes, place: str, newest_version: int) -> dict[str, Any]:
    try:
        entry = json.loads(text)
        is_newer = entry["version"] > newest_version
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ValueError(f"{place} is damaged, or is not from sva.") from None
    if is_newer:
        raise ValueError(f"{place} has format version {entry['version']}, so upgrade sva_jax.")
    return entry


def describe_model(model: Classifier) -> dict[str, Any]:
    weights = hashlib.sha256()
    for leaf in jax.tree.leaves(model):
        is_key = jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)
        weights.update(np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes())
    assert model.spec is not None and model.class_names is not None
    spec = dataclasses.asdict(model.spec)
    return {"weights_sha256": weights.hexdigest(), "classes": len(model.class_names), "spec": spec}


def describe_videos(videos: Sequence[Video], *labels: list[Any]) -> str:
    labelled = [[video.name for video in videos], *labels]
    return hashlib.sha256(json.dumps(labelled).encode()).hexdigest()


def environment() -> dict[str, Any]:
    libraries = {name: version(name) for name in ("jax", "jaxlib", "flax", "av")}
    return {
        "versions": {"sva_jax": __version__, **libraries},
        "device": jax.local_devices()[0].device_kind,
    }
