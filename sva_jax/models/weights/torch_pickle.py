"""Reads PyTorch's container from before 1.6, which the older published checkpoints use.

torch 2.16 opens it only with `weights_only=False`, which can run code. This reader builds nothing
but dictionaries and arrays, and needs no torch. The file is five pickles (a magic number, a
version, system facts, the object, its storages' keys), then each storage's length and bytes.
"""

import io
import pickle
from collections import OrderedDict
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from sva_jax.models.weights.bookkeeping import BOOKKEEPING, Ignored

MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")

_KNOWN_TO_TORCH = (  # as harmless, in its zip container
    *("collections.Counter", "builtins.set", "builtins.bytearray", "builtins.complex"),
    *("_codecs.encode", "torch.Size", "torch.device"),
)
_DTYPES: dict[str, Any] = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "BFloat16Storage": jnp.bfloat16,
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}


class _Tensor(NamedTuple):
    """A view of a storage, whose bytes come later in the file. All are counted in elements."""

    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _DataUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, dtypes: dict[str, np.dtype]) -> None:
        super().__init__(file, encoding="utf-8")
        self._dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        if module in ("torch", "torch.cuda") and name in _DTYPES:
            return name
        # The pickles are in Python 2's dialect.
        module = "builtins" if module == "__builtin__" else module
        name = {"long": "int", "xrange": "range"}.get(name, name)
        if f"{module}.{name}" in (*BOOKKEEPING, *_KNOWN_TO_TORCH):
            return Ignored
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda at, offset, shape, strides, *_: _Tensor(
                    at[0], at[1] + offset, shape, strides
                )
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
        raise pickle.UnpicklingError(f"{module}.{name} is not a tensor")

    def persistent_load(self, identity: Any) -> tuple[str, int]:
        _, kind, key, _, _, view = identity
        self._dtypes[key] = np.dtype(_DTYPES[kind])
        return key, view[1] if view else 0


def load(content: bytes) -> Any:
    """The saved object, with NumPy arrays for the tensors in its dictionaries."""
    file = io.BytesIO(content)
    dtypes: dict[str, np.dtype] = {}
    _, _, _, saved, keys = (_DataUnpickler(file, dtypes).load() for _ in range(5))
    storages = {}
    for key in keys:
        length = int.from_bytes(file.read(8), "little")
        storages[key] = np.frombuffer(content, dtypes[key], length, file.tell())
        file.seek(storages[key].nbytes, io.SEEK_CUR)
    return _with_arrays(saved, storages, depth=2)  # a state dict, perhaps inside a wrapper


def _with_arrays(value: Any, storages: dict[str, np.ndarray], depth: int) -> Any:
    if isinstance(value, Mapping) and depth:
        return {name: _with_arrays(item, storages, depth - 1) for name, item in value.items()}
    if not isinstance(value, _Tensor):
        return value
    storage = storages[value.storage]
    if prod(value.shape) > storage.size:
        raise ValueError("a tensor is larger than its storage")
    strides = [stride * storage.itemsize for stride in value.strides]
    # NumPy checks that the view stays inside the storage.
    return np.ndarray(value.shape, storage.dtype, storage, value.offset * storage.itemsize, strides)
