"""Fits a checkpoint's tensors to one of a model's builds, or makes seeded ones."""

import re
from functools import cache
from pathlib import Path

import jax
import numpy as np
from flax.traverse_util import flatten_dict

from sva_jax.models.weights.layouts import HEAD_BIAS, OURS, Layout, Tensors
from sva_jax.models.weights.stored import Weights
from sva_jax.models.zoo import ZOO


def convert(architectures: list[str], path: Path, tensors: Tensors) -> Weights:
    """Takes the build and the layout under which most of the names are known."""
    theirs = _without_wrappers(tensors)

    def known_names(candidate: tuple[str, Layout]) -> int:
        architecture, layout = candidate
        names = _shapes(architecture, len(ZOO[architecture].class_names))
        return sum(layout.their_name(name) in theirs for name in names)

    candidates = [(key, layout) for key in architectures for layout in (*ZOO[key].layouts, OURS)]
    architecture, layout = max(candidates, key=known_names)
    names, head = ZOO[architecture].class_names, theirs.get(layout.their_name(HEAD_BIAS))
    if head is not None and head.size != len(names):
        names = tuple(map(str, range(head.size)))
    return fit(Weights(architecture, ZOO[architecture].preprocessing, names, theirs), path, layout)


def fit(weights: Weights, path: Path, layout: Layout = OURS) -> Weights:
    """The weights in our layout, or an error that lists all that does not fit."""
    shapes = _shapes(weights.architecture, len(weights.class_names))
    try:
        return weights._replace(tensors=layout.convert(weights.tensors, shapes))
    except ValueError as error:
        raise ValueError(
            f"The tensors in {path} do not fit {weights.architecture}: {error}."
        ) from None


def random_weights(architecture: str, seed: int = 0) -> Weights:
    """He-scaled kernels, and BatchNorm values that are near the identity but never equal to it."""
    port, generator = ZOO[architecture], np.random.default_rng(seed)
    tensors = {}
    for name, shape in _shapes(architecture, len(port.class_names)).items():
        noise = generator.standard_normal(shape, np.float32)
        if name.endswith("kernel"):
            tensors[name] = noise * np.float32(np.sqrt(2 / np.prod(shape[:-1])))
        else:
            tensors[name] = np.exp(noise / 10) if name.endswith(("scale", "var")) else noise / 10
        if name.endswith("conv3/norm/scale"):  # or each of 50 blocks would double the variance
            tensors[name] /= 4
    return Weights(architecture, port.preprocessing, port.class_names, tensors)


def _without_wrappers(tensors: Tensors) -> Tensors:
    """Drops BatchNorm's counters, and what DataParallel, torch.compile and Lightning prepend."""
    return {
        re.sub(r"^((module|_orig_mod|model)\.)+", "", name): tensor
        for name, tensor in tensors.items()
        if not name.endswith("num_batches_tracked")
    }


@cache
def _shapes(architecture: str, classes: int) -> dict[str, tuple[int, ...]]:
    port = ZOO[architecture]
    clips = jax.ShapeDtypeStruct((1, *port.preprocessing.spec.shape), np.float32)
    module = port.module(num_classes=classes)
    variables = jax.eval_shape(lambda clips: module.init(jax.random.key(0), clips), clips)
    return {name: leaf.shape for name, leaf in flatten_dict(variables, sep="/").items()}
