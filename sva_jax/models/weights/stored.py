"""Our own weights file: safetensors, with all that it takes to rebuild the model in its header."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import safetensors
import safetensors.numpy

from sva_jax.core.spec import ClipSpec
from sva_jax.files import staged
from sva_jax.models.networks.transformer import Stack
from sva_jax.models.weights.layouts import Tensors
from sva_jax.models.zoo import ZOO, Preprocessing

_HEADER_KEY = "sva_jax"
FORMAT_VERSION = 2


class Weights(NamedTuple):
    architecture: str  # a key of the zoo
    preprocessing: Preprocessing
    class_names: tuple[str, ...]
    tensors: Tensors
    sizes: Mapping[str, Any] = MappingProxyType({})  # a transformer's fields
    tokenizer: str | None = None  # as JSON, if any names may be the classes
    licence: str | None = None  # as a model card states it

    def module(self, **options: Any) -> Any:
        _, mean, std = self.preprocessing
        fields = {"num_classes": len(self.class_names), "mean": mean, "std": std, **self.sizes}
        return ZOO[self.architecture].module(**fields | options)


def is_safetensors(first_bytes: bytes) -> bool:
    return first_bytes[8:9] == b"{"  # the JSON header follows its length


def save_weights(path: Path, weights: Weights) -> None:
    header = {
        "version": FORMAT_VERSION,
        "architecture": weights.architecture,
        "spec": dataclasses.asdict(weights.preprocessing.spec),
        "mean": weights.preprocessing.mean,
        "std": weights.preprocessing.std,
        "class_names": weights.class_names,
    }
    sizes = {k: v._asdict() if isinstance(v, Stack) else v for k, v in weights.sizes.items()}
    further = {"sizes": sizes, "tokenizer": weights.tokenizer, "licence": weights.licence}
    header |= {key: value for key, value in further.items() if value}
    with staged(path) as draft:
        draft.write_bytes(
            safetensors.numpy.save(weights.tensors, {_HEADER_KEY: json.dumps(header)})
        )


def read_safetensors(path: Path) -> Weights | Tensors:
    """Our weights or, from somebody else's file, its bare tensors."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
        if _HEADER_KEY not in metadata:
            return tensors
        header = json.loads(metadata[_HEADER_KEY])
        if header["version"] > FORMAT_VERSION:
            raise ValueError(f"it has format version {header['version']}, so upgrade sva_jax")
        if (architecture := header["architecture"]) not in ZOO:
            raise ValueError(f"its architecture {architecture!r} is unknown, so upgrade sva_jax")
        if header["version"] == 1:  # which always used the publisher's normalisation
            header = {**ZOO[architecture].preprocessing._asdict(), **header}
        colours = (tuple(map(float, header[name])) for name in ("mean", "std"))
        preprocessing = Preprocessing(ClipSpec(**header["spec"]), *colours)
        sizes = {
            key: Stack(**value) if isinstance(value, dict) else value
            for key, value in dict(header.get("sizes", {})).items()
        }
        names, further = tuple(header["class_names"]), map(header.get, ("tokenizer", "licence"))
        weights = Weights(architecture, preprocessing, names, tensors, sizes, *further)
        weights.module()  # which refuses sizes that it does not know
        return weights
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot read the weights in {path}: {error}.") from None
