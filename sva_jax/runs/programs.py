"""Keeps traced programs on disk, so that a second run need not trace the network again.

JAX's persistent cache saves compiling, but tracing a deep network takes as long again.
"""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from numbers import Number
from pathlib import Path
from typing import Any

import jax
import numpy as np

import sva_jax
from sva_jax.core.result import Result
from sva_jax.engine.classifier import Classifier
from sva_jax.files import cache_folder, staged
from sva_jax.models.loading import Ported

_loaded: dict[Path, Callable[..., Any]] = {}


def call_kept(function: Callable[..., Any], model: Classifier, *inputs: Any, **options: Any) -> Any:
    """`function(model, *inputs, **options)`, which gives an array or a `Result`.

    As under jit, the values of arrays go unchecked. Whatever involves a user's code is simply
    called, because nothing would tell us when that code changes. So is work on several devices.
    """
    leaves, structure = jax.tree.flatten(((model, *inputs), options))
    arrays = {place: leaf for place, leaf in enumerate(leaves) if hasattr(leaf, "shape")}
    static = {place: leaf for place, leaf in enumerate(leaves) if place not in arrays}
    names = [_name(value) for value in (function, model.apply_fn, *static.values())]
    is_spread = any(len(x.devices()) > 1 for x in arrays.values() if isinstance(x, jax.Array))
    if None in names or is_spread or jax.process_count() > 1:
        return function(model, *inputs, **options)

    def program(*values: jax.Array) -> Any:
        given = static | dict(zip(arrays, values, strict=True))
        inputs, options = jax.tree.unflatten(structure, [given[place] for place in sorted(given)])
        answer = function(*inputs, **options)
        return vars(answer) if isinstance(answer, Result) else answer

    types = {place: jax.typeof(array) for place, array in arrays.items()}
    digest = hashlib.sha256(repr((names, structure, types, _environment())).encode()).hexdigest()
    if (path := cache_folder() / "compiled" / f"traced-{digest}") not in _loaded:
        _loaded[path] = jax.jit(_read_or_trace(path, jax.jit(program), *arrays.values()).call)
    answer = _loaded[path](*arrays.values())
    return Result(**answer) if isinstance(answer, dict) else answer


def classify(model: Classifier, clip: np.ndarray, key: jax.Array | None = None) -> np.ndarray:
    """The logits of one clip."""
    key = jax.random.key(0) if key is None else key
    return np.asarray(call_kept(Classifier.__call__, model, clip[None], key))[0]


def _name(value: Any) -> str | None:
    """The same in every process, or None for anything that our source does not define."""
    if isinstance(value, Ported | Number | str | None):
        return repr(value)
    if isinstance(value, tuple):
        return repr(value) if all(map(_name, value)) else None
    if not getattr(value, "__module__", "").startswith("sva_jax."):
        return None
    if dataclasses.is_dataclass(value):
        return repr(value) if all(map(_name, vars(value).values())) else None
    return f"{value.__module__}.{value.__qualname__}"


def _read_or_trace(path: Path, function: Any, *arrays: Any) -> jax.export.Exported:
    try:
        content = path.read_bytes()
    except OSError:
        content = b""
    checksum, program = content[:32], content[32:]
    if hashlib.sha256(program).digest() != checksum:
        program = bytes(jax.export.export(function)(*arrays).serialize())
        with contextlib.suppress(OSError), staged(path) as draft:  # a read-only cache costs time
            draft.write_bytes(hashlib.sha256(program).digest() + program)
    return jax.export.deserialize(bytearray(program))


def _environment() -> tuple[Any, ...]:
    """All else that shapes a traced program: our source, the libraries and the device."""
    settings = sorted((name, str(value)) for name, value in jax.config.values.items())
    return _code(), settings, jax.local_devices()[0].device_kind


@cache
def _code() -> tuple[str, ...]:
    source = hashlib.sha256()
    for path in sorted(Path(sva_jax.__file__).parent.rglob("*.py")):
        source.update(path.read_bytes())
    return source.hexdigest(), *map(version, ("jax", "jaxlib", "flax", "optax"))
