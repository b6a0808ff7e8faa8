"""Reads PyTorch's two containers without torch. It builds nothing but dictionaries and arrays.

The zip holds the object's pickle, and a file for each storage. The container from before 1.6 is
five pickles (a magic number, a version, system facts, the object, its storages' keys), and then
each storage's length and bytes.
"""

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from sva_jax.models.weights.bookkeeping import BOOKKEEPING, Ignored

MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
ZIP = b"PK\x03\x04"

_MOST_INFLATION = 100  # torch does not compress at all
_KNOWN_TO_TORCH = (  # as harmless, in its zip container
    *("collections.Counter", "builtins.set", "builtins.bytearray", "builtins.complex"),
    *("_codecs.encode", "torch.torch_version.TorchVersion"),
)
_DTYPES: dict[str, Any] = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "BFloat16Storage": jnp.bfloat16,
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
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
        is_plain_value = module == "torch"  # such as a dtype, a size or a device
        if is_plain_value or f"{module}.{name}" in (*BOOKKEEPING, *_KNOWN_TO_TORCH):
            return Ignored
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda at, offset, shape, strides, *_: _Tensor(
                    at[0], at[1] + offset, shape, strides
                )
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "torch._tensor", "_rebuild_from_type_v2":  # a tensor with attributes
                return lambda rebuild, kind, arguments, state: rebuild(*arguments)
        raise pickle.UnpicklingError(f"{module}.{name} is not a tensor")

    def persistent_load(self, identity: Any) -> tuple[str, int]:
        _, kind, key, _, _, *view = identity
        self._dtypes[key] = np.dtype(_DTYPES[kind])
        return key, view[0][1] if any(view) else 0


def load(content: bytes) -> Any:
    """The saved object, with NumPy arrays for the tensors in its dictionaries."""
    read = _read_zip if content.startswith(ZIP) else _read_pickles
    return _with_arrays(*read(content, {}), depth=2)  # a state dict, perhaps inside a wrapper


def _read_zip(content: bytes, dtypes: dict[str, np.dtype]) -> tuple[Any, dict[str, np.ndarray]]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(entry.file_size for entry in archive.filelist) > _MOST_INFLATION * len(content):
            raise ValueError("it inflates too far")
        folder = archive.namelist()[0].partition("/")[0]
        saved = _DataUnpickler(io.BytesIO(archive.read(f"{folder}/data.pkl")), dtypes).load()
        return saved, {
            key: np.frombuffer(archive.read(f"{folder}/data/{key}"), dtype)
            for key, dtype in dtypes.items()
        }


def _read_pickles(content: bytes, dtypes: dict[str, np.dtype]) -> tuple[Any, dict[str, np.ndarray]]:
    file = io.BytesIO(content)
    _, _, _, saved, keys = (_DataUnpickler(file, dtypes).load() for _ in range(5))
    storages = {}
    for key in keys:
        length = int.from_bytes(file.read(8), "little")
        storages[key] = np.frombuffer(content, dtypes[key], length, file.tell())
        file.seek(storages[key].nbytes, io.SEEK_CUR)
    return saved, storages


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
