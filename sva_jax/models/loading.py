"""`load_model`: from a name and a checkpoint to a `Classifier`."""

import contextlib
import hashlib
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from sva_jax.core.classifier import Classifier
from sva_jax.core.spec import ClipSpec
from sva_jax.files import PathLike, cache_folder
from sva_jax.models.network import Network
from sva_jax.models.resnet import KINETICS_MEAN, KINETICS_STD
from sva_jax.models.weights import tensor_bundle, torch_file
from sva_jax.models.weights.download import Download
from sva_jax.models.weights.layouts import HEAD_BIAS, OURS, Layout, Tensors
from sva_jax.models.weights.stored import Weights, is_safetensors, read_safetensors, save_weights
from sva_jax.models.zoo import AUTHORS_SPEC, ZOO

_CHECKPOINT_SUFFIXES = (".index", ".pth", ".pt", ".pyth", ".safetensors")


def load_model(
    name: str,
    weights: PathLike | None = None,
    *,
    spec: ClipSpec | None = None,
    class_names: Sequence[str] | None = None,
    dtype: Any = "float32",
    plain: bool = False,
    protocol: Literal["publisher", "authors"] = "publisher",
) -> Classifier:
    """A ported network with its weights, preprocessing and class names.

    Args:
        name: "i3d", "r3d_18" or "demo".
        weights: A file or folder, a published variant's name, or "random" for seeded, untrained
            weights. The default is the publisher's best checkpoint, which is downloaded once.
        spec: Replaces the publisher's way of making clips.
        class_names: Replaces the checkpoint's. Without any, classes are named by their numbers.
        dtype: "float32", or "bfloat16" to search and attack in it. Verdicts stay in float32.
        plain: Use JAX's own convolution and pooling, and no temporal cone: the slow reference.
        protocol: Whose sampling, resize and normalisation to use. The paper's authors used one
            set for every model.
    """
    if str(dtype) not in ("float32", "bfloat16") and dtype not in (jnp.float32, jnp.bfloat16):
        raise ValueError(f"The compute dtype is 'float32' or 'bfloat16', not {dtype!r}.")
    loaded = load_weights(name, weights)
    classes = len(loaded.class_names)
    if class_names is not None and len(class_names) != classes:
        raise ValueError(f"The weights have {classes} classes, but {len(class_names)} were named.")
    module = ZOO[loaded.architecture].module(
        num_classes=classes, dtype=jnp.dtype(dtype), plain=plain
    )
    if protocol == "authors":
        module, spec = module.clone(mean=KINETICS_MEAN, std=KINETICS_STD), spec or AUTHORS_SPEC
    elif protocol != "publisher":
        raise ValueError(f"The protocol is 'publisher' or 'authors', not {protocol!r}.")
    with jax.ensure_compile_time_eval():
        variables = jax.device_put(unflatten_dict(loaded.tensors, sep="/"))
    return Classifier(
        Network(module, gives_logits=True),
        variables,
        spec=spec or loaded.spec,
        class_names=tuple(class_names or loaded.class_names),
    )


def load_weights(name: str, source: PathLike | None) -> Weights:
    if (architecture := str(name).lower().replace("-", "_")) not in ZOO:
        raise ValueError(f"Unknown model {name!r}. The models are: {', '.join(ZOO)}.")
    variants = ZOO[architecture].variants
    source = next(iter(variants)) if source is None else source
    if source == "random":
        return random_weights(architecture)
    if not isinstance(source, str) or source not in variants:
        return _from_path(architecture, Path(source).expanduser())
    if isinstance(variant := variants[source], Path):
        return _from_path(architecture, variant)
    return _from_publisher(architecture, source, variant)


def random_weights(architecture: str, seed: int = 0) -> Weights:
    """He-scaled kernels, and BatchNorm values that are near the identity but never equal to it."""
    entry, generator = ZOO[architecture], np.random.default_rng(seed)
    tensors = {}
    for name, shape in _shapes(architecture, len(entry.class_names)).items():
        noise = generator.standard_normal(shape, np.float32)
        if name.endswith("kernel"):
            tensors[name] = noise * np.float32(np.sqrt(2 / np.prod(shape[:-1])))
        else:
            tensors[name] = np.exp(noise / 10) if name.endswith(("scale", "var")) else noise / 10
    return Weights(architecture, entry.spec, entry.class_names, tensors)


def _from_publisher(architecture: str, variant: str, files: tuple[Download, ...]) -> Weights:
    import filelock

    kept = cache_folder() / "weights" / f"{architecture}-{variant}.safetensors"
    if weights := _from_cache(architecture, kept):
        return weights
    downloads = kept.with_suffix(".download")
    kept.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(kept.with_suffix(".lock")):
        if weights := _from_cache(architecture, kept):  # another process was quicker
            return weights
        downloads.mkdir(exist_ok=True)
        try:
            paths = [file.fetch(downloads) for file in files]
            weights = _convert(architecture, paths[0], _read_foreign(paths[0]))
        finally:
            shutil.rmtree(downloads)
        save_weights(kept, weights)
    return weights


def _from_path(architecture: str, path: Path) -> Weights:
    path = _find_checkpoint(architecture, path)
    if is_safetensors(_first_bytes(path)):
        return _from_safetensors(architecture, path)
    files = [path, tensor_bundle.data_file(path)] if path.suffix == ".index" else [path]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    kept = cache_folder() / "weights" / f"{architecture}-{digest[:32]}.safetensors"
    if not (weights := _from_cache(architecture, kept)):
        weights = _convert(architecture, path, _read_foreign(path))
        with contextlib.suppress(OSError):  # a read-only cache only costs time
            save_weights(kept, weights)
    return weights


def _from_cache(architecture: str, path: Path) -> Weights | None:
    with contextlib.suppress(OSError, ValueError):  # a damaged copy is made again
        return _from_safetensors(architecture, path)
    return None


def _from_safetensors(architecture: str, path: Path) -> Weights:
    content = read_safetensors(path)
    if not isinstance(content, Weights):
        return _convert(architecture, path, content)
    if content.architecture != architecture:
        raise ValueError(f"{path} holds weights for {content.architecture}, not {architecture}.")
    checked = _fit(architecture, path, content.tensors, OURS, len(content.class_names))
    return content._replace(tensors=checked)


def _find_checkpoint(architecture: str, path: Path) -> Path:
    """The file to read, given it, its folder, or any of a TensorFlow checkpoint's three names."""
    if path.is_dir():
        found = sorted(file for file in path.iterdir() if file.suffix in _CHECKPOINT_SUFFIXES)
        if len(found) != 1:
            names = ", ".join(file.name for file in found) or "none"
            raise ValueError(f"{path} must hold exactly one checkpoint, but holds {names}.")
        return found[0]
    index = Path(str(path).removesuffix(".data-00000-of-00001") + ".index")
    if not path.exists() and not index.exists():
        raise FileNotFoundError(
            f"There are no weights at {path}. Give a file, a folder, 'random' or a published "
            f"variant: {', '.join(ZOO[architecture].variants)}."
        )
    return index if index.exists() else path


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)


def _read_foreign(path: Path) -> Tensors:
    start = _first_bytes(path)
    if start.startswith(b"version https://git-lfs"):
        raise ValueError(f"{path} is a Git LFS pointer, not the weights. Run: git lfs pull")
    if torch_file.is_torch_file(start):
        return torch_file.read_torch_file(path)
    if path.suffix == ".index":
        return tensor_bundle.read_tensor_bundle(path)
    kind = "not a PyTorch, TensorFlow or safetensors checkpoint" if start else "empty"
    raise ValueError(f"{path} is {kind}.")


def _convert(architecture: str, path: Path, tensors: Tensors) -> Weights:
    entry = ZOO[architecture]
    theirs = {
        name.removeprefix("module."): tensor
        for name, tensor in tensors.items()
        if not name.endswith("num_batches_tracked")
    }
    names = _shapes(architecture, len(entry.class_names))
    layout = max(
        (*entry.layouts, OURS),
        key=lambda layout: sum(layout.their_name(n) in theirs for n in names),
    )
    head = theirs.get(layout.their_name(HEAD_BIAS))
    classes = len(entry.class_names) if head is None else head.size
    is_published = classes == len(entry.class_names)
    class_names = entry.class_names if is_published else tuple(map(str, range(classes)))
    return Weights(
        architecture, entry.spec, class_names, _fit(architecture, path, theirs, layout, classes)
    )


def _fit(architecture: str, path: Path, theirs: Tensors, layout: Layout, classes: int) -> Tensors:
    try:
        return layout.convert(theirs, _shapes(architecture, classes))
    except ValueError as error:
        raise ValueError(f"The tensors in {path} do not fit {architecture}: {error}.") from None


@cache
def _shapes(architecture: str, classes: int) -> dict[str, tuple[int, ...]]:
    entry = ZOO[architecture]
    clips = jax.ShapeDtypeStruct((1, *entry.spec.shape), jnp.float32)
    module = entry.module(num_classes=classes, plain=True)
    variables = jax.eval_shape(lambda clips: module.init(jax.random.key(0), clips), clips)
    return {name: leaf.shape for name, leaf in flatten_dict(variables, sep="/").items()}
