"""`load_model`: from a name and a checkpoint to a `Classifier`, and back to a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from sva_jax.core.spec import ClipSpec
from sva_jax.engine.classifier import Classifier
from sva_jax.files import PathLike
from sva_jax.models.ported import Ported
from sva_jax.models.weights.conversion import fit
from sva_jax.models.weights.sources import load_weights
from sva_jax.models.weights.stored import Weights, save_weights
from sva_jax.models.zoo import AUTHORS, ZOO, Preprocessing, model_name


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
    """A ported network with its weights, preprocessing and class names.

    Args:
        name: One that `sva models` lists. The default is "i3d" or, for a file from `save_model`,
            `sva convert` or `sva finetune`, the model that it holds.
        weights: A file or folder, a published variant's name, or "random" for seeded, untrained
            weights. The default is the model's first variant, which is downloaded once.
        spec: Replaces the checkpoint's way of making clips.
        class_names: Replaces the checkpoint's. Without any, classes are named by their numbers.
        dtype: "float32", or "bfloat16" to search and attack in it. Verdicts stay in float32.
        plain: Run the network as written, without the passes: the slow reference.
        protocol: Whose sampling, resize and normalisation to use. The paper's authors used one
            set for every model.
    """
    if str(dtype) not in ("float32", "bfloat16") and dtype not in (jnp.float32, jnp.bfloat16):
        raise ValueError(f"The compute dtype is 'float32' or 'bfloat16', not {dtype!r}.")
    if protocol not in ("publisher", "authors"):
        raise ValueError(f"The protocol is 'publisher' or 'authors', not {protocol!r}.")
    loaded = load_weights(name, weights)
    classes = len(loaded.class_names)
    if class_names is not None and len(class_names) != classes:
        raise ValueError(f"The weights have {classes} classes, but {len(class_names)} were named.")
    own_spec, mean, std = AUTHORS if protocol == "authors" else loaded.preprocessing
    module = ZOO[loaded.architecture].module(
        num_classes=classes, mean=mean, std=std, dtype=jnp.dtype(dtype)
    )
    with jax.ensure_compile_time_eval():
        variables = jax.device_put(unflatten_dict(loaded.tensors, sep="/"))
    return Classifier(
        Ported(module, loaded.architecture, plain),
        variables,
        spec=spec or own_spec,
        class_names=tuple(class_names or loaded.class_names),
    )


def save_model(path: PathLike, model: Classifier) -> None:
    """Writes a model from `load_model` as one safetensors file. An existing file is replaced."""
    network = model.apply_fn
    if not isinstance(network, Ported) or model.spec is None or model.class_names is None:
        raise TypeError("Only a model from load_model can be saved; its params may be new.")
    preprocessing = Preprocessing(model.spec, network.module.mean, network.module.std)
    tensors = flatten_dict(jax.device_get(model.params), sep="/")
    weights = Weights(network.architecture, preprocessing, model.class_names, tensors)
    save_weights(Path(path), fit(weights, Path(path)))


def name_of(model: Classifier) -> str:
    """The name under which `load_model` knows one of its models."""
    assert isinstance(model.apply_fn, Ported)
    return model_name(model.apply_fn.architecture)
