"""Reads a TensorFlow V2 checkpoint of one shard, without TensorFlow.

Its index is an uncompressed LevelDB table that maps each name to a BundleEntryProto.
"""

import io
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES = 48
_DTYPE, _SHAPE, _OFFSET, _SIZE = 1, 2, 4, 5  # the fields of an entry
_DIMENSION, _LENGTH = 2, 1  # of a shape, and of one dimension
_FLOAT32 = 1


def data_file(index: Path) -> Path:
    return index.with_suffix(".data-00000-of-00001")


def read_tensor_bundle(index: Path) -> dict[str, np.ndarray]:
    """The float32 tensors by name. Others, such as a step counter, are no weights."""
    try:
        entries = {name: _entry(value) for name, value in _table(index.read_bytes()) if name}
    except (EOFError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{index} is not a whole TensorFlow checkpoint index: {error}.") from None
    data = data_file(index).read_bytes()
    tensors = {}
    for name, (dtype, shape, offset, size) in entries.items():
        if offset + size > len(data):
            raise ValueError(f"{data_file(index)} is cut short: it ends before {name}.")
        if dtype == _FLOAT32:
            if size != 4 * prod(shape):
                raise ValueError(f"{index} is damaged: {name} cannot have shape {shape}.")
            tensors[name] = np.frombuffer(data, "<f4", size // 4, offset).reshape(shape)
    return tensors


def _entry(message: bytes) -> tuple[int, list[int], int, int]:
    fields = dict(_fields(message))
    dimensions = [value for key, value in _fields(fields.get(_SHAPE, b"")) if key == _DIMENSION]
    shape = [int(dict(_fields(dimension)).get(_LENGTH, 0)) for dimension in dimensions]
    return fields.get(_DTYPE, 0), shape, int(fields.get(_OFFSET, 0)), int(fields.get(_SIZE, 0))


def _table(table: bytes) -> Iterator[tuple[str, bytes]]:
    if not table.endswith(_MAGIC):
        raise ValueError("its footer is missing")
    footer = io.BytesIO(table[-_FOOTER_BYTES:])
    _varint(footer), _varint(footer)  # where the metadata is, of which there is none
    for _, handle in _block(table, footer):
        for key, value in _block(table, io.BytesIO(handle)):
            yield key.decode(), value


def _block(table: bytes, handle: io.BytesIO) -> Iterator[tuple[bytes, bytes]]:
    """A block's entries. Each key is stored as its difference from the one before."""
    offset, size = _varint(handle), _varint(handle)
    block = table[offset : offset + size]
    if table[offset + size : offset + size + 1] != b"\0":
        raise ValueError("a block is compressed or missing")
    end = size - 4 * (int.from_bytes(block[-4:], "little") + 1)  # restart points follow
    stream, key = io.BytesIO(block), b""
    while stream.tell() < end:
        shared, unshared, value_size = _varint(stream), _varint(stream), _varint(stream)
        key = key[:shared] + stream.read(unshared)
        yield key, stream.read(value_size)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """A protocol buffer's (field number, value) pairs."""
    stream = io.BytesIO(message)
    while stream.tell() < len(message):
        number, wire_type = divmod(_varint(stream), 8)
        if wire_type == 0:
            yield number, _varint(stream)
        else:
            yield number, stream.read({1: 8, 5: 4}.get(wire_type) or _varint(stream))


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise EOFError("a number is cut short")
