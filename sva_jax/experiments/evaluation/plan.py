"""A config resolved into models, videos, labels and the grid of settings."""

import dataclasses
import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, NamedTuple

import jax
import numpy as np

from sva_jax import __version__
from sva_jax.core.checks import check_count, check_eps
from sva_jax.core.classifier import Classifier
from sva_jax.core.method import Strategy
from sva_jax.core.names import method_name
from sva_jax.data.datasets.labels import match_classes, read_mapping
from sva_jax.data.datasets.loading import seeded_bytes, stratified_sample
from sva_jax.data.datasets.text import read_class_names
from sva_jax.data.datasets.videos import Video
from sva_jax.experiments.evaluation.config import Config, ModelConfig
from sva_jax.experiments.evaluation.store import FORMAT_VERSION, SettingKey
from sva_jax.models.loading import load_model
from sva_jax.models.zoo import AUTHORS


class Setting(NamedTuple):
    model: str
    method: Strategy
    num_frames: int
    eps: float

    @property
    def key(self) -> SettingKey:
        return SettingKey(self.model, method_name(self.method), self.num_frames, self.eps)


@dataclass(frozen=True)
class Plan:
    config: Config
    models: dict[str, Classifier]
    videos: list[Video]
    labels: dict[str, np.ndarray]  # for each model, its class number of each video
    settings: list[Setting]
    unmatched: dict[str, int]  # the classes that are left out, and their numbers of videos
    missing: list[str]  # listed videos that a limited run could not draw from

    def target(self, title: str, position: int) -> int | None:
        """In a targeted run, a wrong class that depends only on the seed and the video's name."""
        if not self.config.targeted:
            return None
        classes = len(self.models[title].class_names or ())
        draw = int.from_bytes(seeded_bytes(self.config.seed, self.videos[position].name)[8:16])
        return (int(self.labels[title][position]) + 1 + draw % (classes - 1)) % classes

    def manifest(self) -> dict[str, Any]:
        """The contents of run.json. Two runs may share records only if `experiment` is equal."""
        config = self.config
        labelled = [
            [video.name for video in self.videos],
            *(x.tolist() for x in self.labels.values()),
        ]
        return {
            "version": FORMAT_VERSION,
            "experiment": {
                "models": {title: _describe(model) for title, model in self.models.items()},
                "methods": [method.to_dict() for method in config.methods],
                **config.model_dump(exclude={"data", "models", "methods", "limit", "batch_size"}),
                "videos and labels": hashlib.sha256(json.dumps(labelled).encode()).hexdigest(),
            },
            "dataset": config.data.title,
            "config": config.model_dump(mode="json"),
            "versions": {
                "sva_jax": __version__,
                **{n: version(n) for n in ("jax", "jaxlib", "flax", "av")},
            },
            "device": jax.local_devices()[0].device_kind,
            "hosts": jax.process_count(),
            "settings": [setting.key._asdict() for setting in self.settings],
            "unmatched_classes": self.unmatched,
            "missing_before_sampling": self.missing,
            "videos": labelled[0],
        }


def make_plan(config: Config, classifiers: Mapping[str, Classifier]) -> Plan:
    for eps in config.eps:
        check_eps(eps, np.dtype(config.pixels))
    videos = config.data.videos()
    models = {
        entry.title or entry.name: _load(entry, config, classifiers) for entry in config.models
    }
    if len(models) < len(config.models):
        raise ValueError("Two models have the same name. Give each its own title.")

    matches = _match(config, videos, models)
    matched = set.intersection(*map(set, matches.values()))
    unmatched = Counter(str(video.label) for video in videos if video.label not in matched)
    videos, missing = [video for video in videos if video.label in matched], []
    if config.limit:
        missing = [video.name for video in videos if not video.exists]
        videos = stratified_sample([v for v in videos if v.exists], config.limit, config.seed)
    if not any(video.exists for video in videos):
        raise ValueError("No video that is present has a class of the model. Give a mapping file.")
    labels = {
        title: np.array([of[video.label] for video in videos]) for title, of in matches.items()
    }
    grid = itertools.product(models, config.methods, config.frames, config.eps)
    settings = list(itertools.starmap(Setting, grid))
    return Plan(config, models, videos, labels, settings, dict(unmatched), missing)


def _load(entry: ModelConfig, config: Config, classifiers: Mapping[str, Classifier]) -> Classifier:
    names = None if entry.classes is None else read_class_names(entry.classes)
    if isinstance(names, dict):
        names = [names[number] for number in sorted(names)]
    if entry.name not in classifiers:
        options: Any = {"class_names": names, "dtype": config.dtype, "protocol": config.protocol}
        model = load_model(entry.name, entry.weights, **options)
    else:
        model = classifiers[entry.name]
        spec = AUTHORS.spec if config.protocol == "authors" else model.spec
        class_names = tuple(names) if names else model.class_names
        model = dataclasses.replace(model, spec=spec, class_names=class_names)
    if model.spec is None or model.class_names is None:
        raise ValueError(f"To read a dataset, the model {entry.name!r} needs spec and class_names.")
    try:
        model = dataclasses.replace(
            model, spec=(spec := dataclasses.replace(model.spec, **entry.spec))
        )
    except TypeError as error:
        raise ValueError(f"The spec of the model {entry.name!r} is wrong: {error}.") from None
    check_count("frames", max(config.frames), 1, spec.num_frames)
    return model


def _match(config: Config, videos: list[Video], models: dict[str, Classifier]) -> dict[str, dict]:
    classes = list(dict.fromkeys(video.label for video in videos))
    mapping = read_mapping(config.data.mapping, classes) if config.data.mapping else {}
    matches = {}
    for title, model in models.items():
        matches[title] = match_classes(classes, model.class_names or (), mapping)
        unmatched = [repr(name) for name in classes if name not in matches[title]]
        if unmatched and config.data.unmatched == "refuse":
            raise ValueError(
                f"{len(unmatched)} of the dataset's {len(classes)} classes are not {title}'s, such "
                f"as {', '.join(unmatched[:4])}. Under [data], give a mapping file, or set "
                'unmatched = "skip" to evaluate the matching classes alone.'
            )
    return matches


def _describe(model: Classifier) -> dict[str, Any]:
    weights = hashlib.sha256()
    for leaf in jax.tree.leaves(model):
        weights.update(np.asarray(leaf).tobytes())
    assert model.spec is not None and model.class_names is not None
    spec = dataclasses.asdict(model.spec)
    return {"weights_sha256": weights.hexdigest(), "classes": len(model.class_names), "spec": spec}
