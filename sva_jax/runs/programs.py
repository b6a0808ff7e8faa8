"""Keeps traced programs on disk, so that a second run need not trace the network again.

JAX's persistent cache saves compiling, but tracing a deep network takes as long again.
"""

import contextlib
import dataclasses
import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from numbers import Number
from pathlib import Path
from typing import Any

import flax
import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
import optax

import sva_jax
from sva_jax.core.result import Result
from sva_jax.engine.classifier import Classifier
from sva_jax.files import compiled_folder, staged

# JAX promises nothing of these calls across versions, but each version has its own programs.
_ATTENTION = [
    jax.export.DisabledSafetyCheck.custom_call(f"__cudnn$fmhaSoftmax{way}")
    for way in ("", "Backward")
]

_loaded: dict[str, Callable[..., Any]] = {}


def call_cached(
    function: Callable[..., Any], model: Classifier, *inputs: Any, **options: Any
) -> Any:
    """`function(model, *inputs, **options)`, which gives an array or a `Result`.

    As under jit, the values of arrays go unchecked. Whatever involves a user's code is simply
    called, because nothing would tell us when that code changes. So is work on several devices.
    """
    leaves, structure = jax.tree.flatten(((model, *inputs), options))
    arrays = {place: leaf for place, leaf in enumerate(leaves) if hasattr(leaf, "shape")}
    static = {place: leaf for place, leaf in enumerate(leaves) if place not in arrays}
    names = [_name(value) for value in (function, model.apply_fn, *static.values())]
    is_spread = any(len(x.devices()) > 1 for x in arrays.values() if isinstance(x, jax.Array))
    is_kept = model.traits.is_vetted and not is_spread  # otherwise it would hold every route
    if None in names or not is_kept or jax.process_count() > 1 or not _source_digest():
        return function(model, *inputs, **options)

    def program(*values: jax.Array) -> Any:
        given = static | dict(zip(arrays, values, strict=True))
        inputs, options = jax.tree.unflatten(structure, [given[place] for place in sorted(given)])
        answer = function(*inputs, **options)
        return vars(answer) if isinstance(answer, Result) else answer

    types = {place: jax.typeof(array) for place, array in arrays.items()}
    digest = hashlib.sha256(repr((names, structure, types, _environment())).encode()).hexdigest()
    if digest not in _loaded:
        exported = _read_or_trace(f"traced-{digest}", jax.jit(program), *arrays.values())
        _loaded[digest] = jax.jit(exported.call)
    answer = _loaded[digest](*arrays.values())
    return Result(**answer) if isinstance(answer, dict) else answer


def classify(model: Classifier, clip: np.ndarray, key: jax.Array | None = None) -> np.ndarray:
    """The logits of one clip."""
    key = jax.random.key(0) if key is None else key
    return np.asarray(call_cached(Classifier.judge, model, clip[None], key))[0]


def _name(value: Any) -> str | None:
    """The same in every process, or None for anything that our source does not wholly define."""
    if isinstance(value, Number | str | np.dtype | type(jnp.float32) | None):
        return repr(value)
    if getattr(value, "calls_host", False):  # a callback cannot be stored
        return None
    is_ours = getattr(value, "__module__", "").startswith("sva_jax.")
    if isinstance(value, tuple):
        parts = list(value)
    elif is_ours and dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    else:  # a closure or a bound method holds more than its name tells
        name = getattr(value, "__qualname__", "<")
        is_whole = is_ours and "<" not in name and not inspect.ismethod(value)
        return f"{value.__module__}.{name}" if is_whole else None
    names = list(map(_name, parts))
    return None if None in names else f"{type(value).__module__}.{type(value).__name__}{names}"


def _read_or_trace(name: str, function: Any, *arrays: Any) -> jax.export.Exported:
    content = b""
    with contextlib.suppress(OSError):
        content = (compiled_folder() / name).read_bytes()
    checksum, program = content[:32], content[32:]
    if hashlib.sha256(program).digest() != checksum:
        program = bytes(
            jax.export.export(function, disabled_checks=_ATTENTION)(*arrays).serialize()
        )
        if _source_is_as_imported():
            with contextlib.suppress(OSError), staged(compiled_folder() / name) as draft:
                draft.write_bytes(hashlib.sha256(program).digest() + program)
    return jax.export.deserialize(bytearray(program))


def _environment() -> tuple[Any, ...]:
    """All else that shapes a traced program. The device's memory sets how much runs at once."""
    settings = sorted((name, str(value)) for name, value in jax.config.values.items())
    versions = [library.__version__ for library in (jax, jaxlib, flax, optax, np)]
    device = jax.local_devices()[0]
    memory = (device.memory_stats() or {}).get("bytes_limit")
    return _source_digest(), versions, settings, device.device_kind, memory


@cache
def _source_digest() -> str | None:
    """None if the files have changed under this process, as by an upgrade or an edit."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in _source_files())).hexdigest()
    return digest if _source_is_as_imported() else None


def _source_is_as_imported() -> bool:
    facts = [path.stat() for path in _source_files()]
    return all(max(f.st_mtime_ns, f.st_ctime_ns) <= sva_jax._imported_at for f in facts)


def _source_files() -> list[Path]:
    return sorted(Path(sva_jax.__file__).parent.rglob("*.py"))
