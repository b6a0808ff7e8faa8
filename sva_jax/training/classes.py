"""The classes to learn, and a head for them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sva_jax.datasets.labels import match_classes
from sva_jax.datasets.videos import Video
from sva_jax.engine.classifier import Classifier
from sva_jax.models.loading import takes_any_classes, with_any_classes
from sva_jax.runs.class_naming import in_dataset_order
from sva_jax.wording import first_few

_HEAD_SCALE = 0.01


def with_head_for(videos: Sequence[Video], model: Classifier, seed: int) -> Classifier:
    """A new head for the videos' classes, unless they are the model's own already."""
    assert model.class_names is not None
    classes = {video.label for video in videos}
    known = set(match_classes(classes, model.class_names, {}).values())
    if len(classes) == len(known) == len(model.class_names) or isinstance(videos[0].label, int):
        return model
    if len(classes) < 2:
        raise ValueError(f"Training needs two classes, but the videos are all {classes.pop()!r}.")
    names = tuple(in_dataset_order(classes))
    if takes_any_classes(model):  # its head starts from the names, rather than at random
        return with_any_classes(model, names)
    shape = len(model.params["params"]["head"]["kernel"]), len(names)
    kernel = _HEAD_SCALE * np.random.default_rng(seed).standard_normal(shape, np.float32)
    head = {"kernel": kernel, "bias": np.zeros(len(names), np.float32)}
    network = model.apply_fn
    module = network.module.clone(num_classes=len(names))  # type: ignore[attr-defined]
    return dataclasses.replace(
        model,
        apply_fn=dataclasses.replace(network, module=module),  # type: ignore[type-var]
        params={**model.params, "params": {**model.params["params"], "head": head}},
        class_names=names,
    )


def labels_of(videos: Sequence[Video], model: Classifier) -> np.ndarray:
    classes = list(dict.fromkeys(video.label for video in videos))
    numbers = match_classes(classes, model.class_names or (), {})
    if unknown := [repr(name) for name in classes if name not in numbers]:
        raise ValueError(f"Validation has classes that training lacks: {first_few(unknown)}.")
    return np.array([numbers[video.label] for video in videos], np.int32)
