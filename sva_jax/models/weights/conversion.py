"""Fits a checkpoint's tensors to one of a model's builds, or makes seeded ones."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from sva_jax.models.vocabulary import letter_tokenizer
from sva_jax.models.weights.layouts import HEAD_BIAS, OURS, Layout, Tensors
from sva_jax.models.weights.stored import Weights
from sva_jax.models.zoo import ZOO


def convert(architectures: list[str], path: Path, tensors: Tensors) -> Weights:
    """Takes the build and the layout under which most of the names are known."""
    theirs = without_wrappers(tensors)

    def known_names(candidate: tuple[str, Layout]) -> int:
        architecture, layout = candidate
        names = _shapes(_untrained(architecture))
        return sum(layout.their_name(name) in theirs for name in names)

    candidates = [(key, layout) for key in architectures for layout in (*ZOO[key].layouts, OURS)]
    architecture, layout = max(candidates, key=known_names)
    names, head = ZOO[architecture].class_names, theirs.get(layout.their_name(HEAD_BIAS))
    if head is not None and head.size != len(names):
        names = tuple(map(str, range(head.size)))
    return fit(Weights(architecture, ZOO[architecture].preprocessing, names, theirs), path, layout)


def fit(weights: Weights, path: Path, layout: Layout = OURS) -> Weights:
    """The weights in our layout, or an error that lists all that does not fit."""
    shapes = _shapes(weights)
    try:
        return weights._replace(tensors=layout.convert(weights.tensors, shapes))
    except ValueError as error:
        raise ValueError(
            f"The tensors in {path} do not fit {weights.architecture}: {error}."
        ) from None


def random_weights(architecture: str, seed: int = 0) -> Weights:
    """He-scaled kernels, and BatchNorm values that are near the identity but never equal to it."""
    weights, generator = _untrained(architecture), np.random.default_rng(seed)
    tensors = {}
    for name, shape in _shapes(weights).items():
        noise = generator.standard_normal(shape, np.float32)
        if name.endswith("kernel"):
            tensors[name] = noise * np.float32(np.sqrt(2 / np.prod(shape[:-1])))
        else:
            tensors[name] = np.exp(noise / 10) if name.endswith(("scale", "var")) else noise / 10
            tensors[name] = np.asarray(tensors[name])  # a scalar too
        if name.endswith("conv3/norm/scale"):  # or each of 50 blocks would double the variance
            tensors[name] /= 4
    words = weights.module().sizes.get("words")
    return weights._replace(tensors=tensors, tokenizer=words and letter_tokenizer(words))


def _untrained(architecture: str) -> Weights:
    port = ZOO[architecture]
    return Weights(architecture, port.preprocessing, port.class_names, {}, port.module().sizes)


def without_wrappers(tensors: Tensors) -> Tensors:
    """Drops BatchNorm's counters, and what DataParallel, torch.compile and Lightning prepend."""
    return {
        re.sub(r"^((module|_orig_mod|model)\.)+", "", name): tensor
        for name, tensor in tensors.items()
        if not name.endswith("num_batches_tracked")
    }


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    frames, side, _, _ = ZOO[weights.architecture].preprocessing.spec.shape
    frames, side = weights.sizes.get("frames", frames), weights.sizes.get("crop", side)
    return _shapes_of(weights.module(), (1, frames, side, side, 3))


@cache
def _shapes_of(module: Any, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    def variables() -> Any:
        key = jax.random.key(0)
        made = module.init(key, jnp.zeros(shape))
        if "text" in module.sizes:  # only ever applied to class names, and never trained
            made["frozen"] = {
                "text": module.text_tower().init(key, jnp.zeros((1, 1), int))["params"]
            }
        return made

    leaves = flatten_dict(jax.eval_shape(variables), sep="/")
    return {name: leaf.shape for name, leaf in leaves.items()}
