"""What makes two runs the same: their models' behaviour, their settings and their videos."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from sva_jax.core.parts import Part
from sva_jax.core.spec import ClipSpec
from sva_jax.datasets.contents import agree, glance_at, readable_content
from sva_jax.datasets.videos import Video
from sva_jax.engine.classifier import Classifier
from sva_jax.runs.programs import classify

Experiment = Mapping[str, Any]  # plain data: all that records of one run have in common

_HASHED_VIDEOS = 32
_HASHED_BYTES = 2**30
# Shares of the largest logit. Another kind of device may run a user's layers in fewer bits.
_ROUNDING, _ROUNDING_ELSEWHERE = 2e-4, 3e-2


def describe_model(model: Classifier) -> dict[str, Any]:
    """`params` need not hold all the weights, and holds no code, so the model is also tried."""
    assert model.spec is not None and model.class_names is not None
    weights = hashlib.sha256()
    for leaf in jax.tree.leaves(model):
        is_key = jax.dtypes.issubdtype(jax.typeof(leaf).dtype, jax.dtypes.prng_key)
        weights.update(np.asarray(jax.random.key_data(leaf) if is_key else leaf).tobytes())
    if host := model.traits.host:
        weights.update(host.digest().encode())
    logits = np.concatenate([classify(model, clip) for clip in _probe_clips(model.spec)])
    return {
        "weights_sha256": weights.hexdigest(),
        "classes": len(model.class_names),
        "spec": dataclasses.asdict(model.spec),
        "probe": {
            "device": jax.local_devices()[0].device_kind,
            "logits": [logit if np.isfinite(logit) else None for logit in logits.tolist()],
        },
    }


def _probe_clips(spec: ClipSpec) -> list[np.ndarray]:
    """Drifting colours, and noise. Stored runs hold answers to these, so they never change."""
    time, down, across, colour = np.indices(spec.shape, sparse=True)
    ramps = 7 * time + (down * (colour + 1) + across * (3 - colour)) * 200 // spec.crop
    noise = hashlib.shake_128(b"probe").digest(ramps.size)
    return [abs(ramps % 510 - 255).astype(np.uint8), np.frombuffer(noise, "u1").reshape(spec.shape)]


def describe_labels(videos: Sequence[Video], *labels: list[Any]) -> str:
    labelled = [[video.name for video in videos], *labels]
    return hashlib.sha256(json.dumps(labelled).encode()).hexdigest()


def describe_contents(videos: Sequence[Video]) -> list[str]:
    """A glance at every video, and the whole content of a few that are spread over the dataset."""
    contents, hashed, size = list(map(glance_at, videos)), 0, 0
    for place in np.random.default_rng(0).permutation(len(videos)).tolist():
        if hashed == _HASHED_VIDEOS or size > _HASHED_BYTES:
            break
        if content := readable_content(videos[place]):
            contents[place], hashed = content, hashed + 1
            size += int(content.partition("-")[0])
    return contents


def disagreements(first: Sequence[str], second: Sequence[str]) -> list[int]:
    """The places at which two lists of contents describe different videos."""
    pairs = zip(first, second, strict=False)  # a run from format 1 has none
    return [place for place, pair in enumerate(pairs) if not agree(*pair)]


def differences(earlier: Experiment, now: Experiment, defaults: Experiment) -> list[str]:
    """The keys that differ. One that the earlier run lacks counts as its default."""
    earlier, now = json.loads(json.dumps([{**defaults, **earlier}, {**defaults, **now}]))
    return [key for key in earlier | now if not _is_same(earlier.get(key), now.get(key), key)]


def _is_same(first: Any, second: Any, key: str) -> bool:
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return all(_is_same(*pair, key) for pair in zip(first, second, strict=True))
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return first == second or (key == "probe" and None in (first, second))
    if key == "probe":
        return _behave_alike(first, second)
    first, second = _with_defaults(first, key), _with_defaults(second, key)
    return all(_is_same(first.get(name), second.get(name), name) for name in first | second)


def _with_defaults(table: dict[str, Any], key: str) -> dict[str, Any]:
    """A spec, method or defence may have gained fields since it was stored."""
    with suppress(ValueError, TypeError):  # as for a user's class that is not imported
        if key == "spec":
            return json.loads(json.dumps(dataclasses.asdict(ClipSpec(**table))))
        if "kind" in table:
            return json.loads(json.dumps(Part.from_dict(table).to_dict()))
    return table


def _behave_alike(first: dict[str, Any], second: dict[str, Any]) -> bool:
    ours, theirs = (np.array(probe["logits"], float) for probe in (first, second))
    share = _ROUNDING if first["device"] == second["device"] else _ROUNDING_ELSEWHERE
    tolerance = share * np.abs(np.nan_to_num(ours)).max()
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 0, tolerance, equal_nan=True)
