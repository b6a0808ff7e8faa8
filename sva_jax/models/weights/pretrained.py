"""A port's weights from a model in transformers' layout."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from sva_jax.models.vocabulary import with_classes
from sva_jax.models.weights import hub_configs
from sva_jax.models.weights.conversion import fit, without_wrappers
from sva_jax.models.weights.files import first_bytes, read_foreign
from sva_jax.models.weights.hub import Repository
from sva_jax.models.weights.layouts import HEAD_BIAS, Tensors
from sva_jax.models.weights.stored import Weights, is_safetensors, read_safetensors
from sva_jax.models.zoo import ZOO


def describe(repository: Repository, sizes: dict[str, Any]) -> Weights:
    """All but the tensors, which are slow to fetch."""
    architecture = hub_configs.model_type(repository)
    preprocessing = hub_configs.preprocessing(repository, sizes["frames"], sizes["crop"])
    if (crop := preprocessing.spec.crop) != sizes["crop"]:
        raise ValueError(f"{repository} crops to {crop} pixels for a network of {sizes['crop']}.")
    has_text = "text" in sizes
    return Weights(
        architecture,
        preprocessing,
        hub_configs.class_names(repository) or (ZOO[architecture].class_names if has_text else ()),
        {},
        sizes,
        repository.file("tokenizer.json").read_text("utf-8") if has_text else None,
        repository.licence(),
    )


def convert_pretrained(described: Weights, checkpoints: list[Path]) -> Weights:
    (layout,), tensors = ZOO[described.architecture].layouts, {}
    for path in checkpoints:
        tensors.update(_tidied(without_wrappers(_read(path))))
    if described.tokenizer:
        weights = fit(described._replace(class_names=(), tensors=tensors), checkpoints[0], layout)
        return with_classes(weights, described.class_names)
    count = len(tensors.get(layout.their_name(HEAD_BIAS), "?"))
    names = described.class_names or tuple(map(str, range(count)))
    return fit(described._replace(class_names=names, tensors=tensors), checkpoints[0], layout)


def _read(path: Path) -> Tensors:
    content = read_safetensors(path) if is_safetensors(first_bytes(path)) else read_foreign(path)
    return content.tensors if isinstance(content, Weights) else content


def _tidied(tensors: Tensors) -> Tensors:
    """One spelling for each tensor, and each matrix as a linear layer of its own."""
    tidy = {}
    for name, tensor in tensors.items():
        name = re.sub(r"\.v_bias$", ".value.bias", re.sub(r"\.q_bias$", ".query.bias", name))
        if ".qkv." in name:
            parts = zip(("query", "key", "value"), np.array_split(tensor, 3), strict=True)
            tidy.update({name.replace("qkv", role): part for role, part in parts})
        else:
            tidy[name] = tensor.T if name == "prompts_visual_projection" else tensor
    return tidy
