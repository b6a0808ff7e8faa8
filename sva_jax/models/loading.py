"""`load_model`: from a name and a checkpoint to a `Classifier`, and back to a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from sva_jax.core.classes import as_class_names
from sva_jax.core.spec import ClipSpec
from sva_jax.engine.classifier import Classifier
from sva_jax.files import PathLike
from sva_jax.models.ported import Ported
from sva_jax.models.vocabulary import with_classes
from sva_jax.models.weights.conversion import fit
from sva_jax.models.weights.hub import Repository
from sva_jax.models.weights.sources import load_weights
from sva_jax.models.weights.stored import Weights, save_weights
from sva_jax.models.zoo import AUTHORS, Preprocessing, model_name


def load_model(
    name: str | None = None,
    weights: PathLike | None = None,
    *,
    spec: ClipSpec | None = None,
    class_names: Sequence[str] | None = None,
    dtype: Any = "float32",
    plain: bool = False,
    protocol: Literal["publisher", "authors"] = "publisher",
) -> Classifier:
    """A ported network, or any video classifier of transformers, ready to read videos.

    Args:
        name: One that `sva models` lists. The default is the model that the weights hold or, if
            they do not say, "i3d".
        weights: A file or folder, "hf://owner/name" on the Hugging Face hub, a published variant's
            name, or "random" for seeded, untrained weights. The default is the model's first
            variant, which is downloaded once.
        spec: Replaces the checkpoint's way of making clips.
        class_names: Replaces the checkpoint's. Without any, classes are named by their numbers.
            X-CLIP takes any list, of any length.
        dtype: "float32", or "bfloat16" to search and attack in it. Verdicts stay in float32,
            and on a CPU so do the convolutional networks, which are faster that way.
        plain: Run the network as written, without the passes: the slow reference.
        protocol: Whose sampling, resize and normalisation to use. The paper's authors used one
            set for every model.
    """
    if str(dtype) not in ("float32", "bfloat16") and dtype not in (jnp.float32, jnp.bfloat16):
        raise ValueError(f"The compute dtype is 'float32' or 'bfloat16', not {dtype!r}.")
    if protocol not in ("publisher", "authors"):
        raise ValueError(f"The protocol is 'publisher' or 'authors', not {protocol!r}.")
    class_names = None if class_names is None else as_class_names(class_names)
    loaded, is_authors = load_weights(name, weights), protocol == "authors"
    if isinstance(loaded, Repository):
        from sva_jax.models.adapters.transformers import from_transformers

        return from_transformers(loaded, AUTHORS if is_authors else None, spec, class_names)
    if class_names is not None:
        loaded = _with_names(loaded, class_names)
    if is_authors:
        loaded = loaded._replace(preprocessing=AUTHORS)
    return _classifier(loaded, spec or loaded.preprocessing.spec, jnp.dtype(dtype), plain)


def save_model(path: PathLike, model: Classifier) -> None:
    """Writes a port from `load_model` as one safetensors file. An existing file is replaced."""
    save_weights(Path(path), fit(_weights_of(model), Path(path)))


def name_of(model: Classifier) -> str:
    """The name under which `load_model` knows one of its models."""
    return model_name(model.apply_fn.architecture)  # type: ignore[attr-defined]


def takes_any_classes(model: Classifier) -> bool:
    return isinstance(model.apply_fn, Ported) and model.apply_fn.tokenizer is not None


def with_any_classes(model: Classifier, names: Sequence[str]) -> Classifier:
    """For a model that `takes_any_classes`: the same, with these."""
    network = model.apply_fn
    assert isinstance(network, Ported)
    weights = with_classes(_weights_of(model), names)
    return _classifier(weights, model.spec, network.module.dtype, network.plain)


def _with_names(weights: Weights, names: tuple[str, ...]) -> Weights:
    if weights.tokenizer:
        return with_classes(weights, names)
    if len(names) != (classes := len(weights.class_names)):
        raise ValueError(f"The weights have {classes} classes, but {len(names)} were named.")
    return weights._replace(class_names=names)


def _classifier(weights: Weights, spec: ClipSpec | None, dtype: Any, plain: bool) -> Classifier:
    with jax.ensure_compile_time_eval():
        variables = jax.device_put(unflatten_dict(weights.tensors, sep="/"))
    module, extras = weights.module(dtype=dtype), (weights.tokenizer, weights.licence)
    network = Ported(module, weights.architecture, plain, *extras)
    return Classifier(network, variables, spec=spec, class_names=weights.class_names)


def _weights_of(model: Classifier) -> Weights:
    network = getattr(model, "apply_fn", None)
    if not isinstance(network, Ported) or model.spec is None or model.class_names is None:
        raise TypeError("Only a port from load_model can be saved; its params may be new.")
    return Weights(
        network.architecture,
        Preprocessing(model.spec, network.module.mean, network.module.std),
        model.class_names,
        flatten_dict(jax.device_get(model.params), sep="/"),
        network.module.sizes,
        network.tokenizer,
        network.licence,
    )
