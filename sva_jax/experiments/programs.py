"""Keeps traced programs on disk, so that a second run need not trace the network again.

JAX's persistent cache saves compiling, but tracing a deep network takes as long again.
"""

import contextlib
import hashlib
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

import sva_jax
from sva_jax.core.classifier import Classifier
from sva_jax.files import cache_folder, staged
from sva_jax.models.loading import Ported

Program = Callable[..., Any]


def kept_jit(function: Program, description: str) -> Program:
    """Like `jax.jit(function)`, for functions of our own that return arrays, or a dict of them.

    `description` must hold everything, besides the arguments, that the function depends on.
    """

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        identity = repr((description, structure, [jax.typeof(leaf) for leaf in leaves]))
        name = hashlib.sha256((identity + _environment()).encode()).hexdigest()
        path = cache_folder() / "compiled" / f"traced-{name}"
        if path not in _loaded:
            on_leaves = jax.jit(lambda *leaves: function(*jax.tree.unflatten(structure, leaves)))
            _loaded[path] = jax.jit(_read_or_trace(path, on_leaves, leaves).call)
        return _loaded[path](*leaves)

    return call


def program_of(model: Classifier, function: Program, description: str) -> Program:
    """A user's model is traced on every run: nothing would tell us when its code changes."""
    if isinstance(model.apply_fn, Ported):
        return kept_jit(function, description)
    return _jitted.setdefault(description, jax.jit(function))


def classify(model: Classifier, clip: np.ndarray) -> np.ndarray:
    """The logits of one clip."""

    def logits(model: Classifier, clip: jax.Array) -> jax.Array:
        return model(clip[None], jax.random.key(0))[0]

    return np.asarray(program_of(model, logits, "classify")(model, clip))


_jitted: dict[str, Program] = {}
_loaded: dict[Path, Program] = {}


def _read_or_trace(path: Path, function: Any, leaves: list[Any]) -> jax.export.Exported:
    try:
        content = path.read_bytes()
    except OSError:
        content = b""
    checksum, program = content[:32], content[32:]
    if hashlib.sha256(program).digest() != checksum:
        program = bytes(jax.export.export(function)(*leaves).serialize())
        with contextlib.suppress(OSError), staged(path) as draft:  # a read-only cache costs time
            draft.write_bytes(hashlib.sha256(program).digest() + program)
    return jax.export.deserialize(bytearray(program))


@cache
def _environment() -> str:
    """All else that shapes a traced program: our source, the libraries and the device."""
    source = hashlib.sha256()
    for path in sorted(Path(sva_jax.__file__).parent.rglob("*.py")):
        source.update(path.read_bytes())
    libraries = [version(name) for name in ("jax", "jaxlib", "flax", "optax")]
    settings = sorted((name, str(value)) for name, value in jax.config.values.items())
    return repr((source.hexdigest(), libraries, settings, jax.local_devices()[0].device_kind))
