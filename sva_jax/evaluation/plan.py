"""A config resolved into models, videos, labels and the grid of settings."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from sva_jax.core.spec import ClipSpec
from sva_jax.datasets.labels import match_classes, read_mapping
from sva_jax.datasets.loading import Loaded, seeded_bytes, stratified_sample
from sva_jax.datasets.videos import Video
from sva_jax.defences.defence import Defence
from sva_jax.defences.defend import defend
from sva_jax.engine.checks import check_count, check_eps
from sva_jax.engine.classifier import Classifier
from sva_jax.evaluation.config import Config
from sva_jax.methods.method import Strategy
from sva_jax.methods.names import method_name
from sva_jax.models.loading import name_of
from sva_jax.runs.identity import describe_contents, describe_labels, describe_model
from sva_jax.runs.resuming import environment, sampling_as_before
from sva_jax.runs.store import FORMAT_VERSION, SettingKey
from sva_jax.video.sampling import SampledClip

Described = Mapping[str, dict[str, Any]]  # models, by their titles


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

    @property
    def specs(self) -> list[ClipSpec]:
        return list(dict.fromkeys(model.spec for model in self.models.values() if model.spec))

    def clip_for(self, title: str, loaded: Loaded) -> SampledClip:
        return loaded.clips[self.specs.index(self.models[title].spec)]  # type: ignore[arg-type]

    def keys(self, positions: list[int]) -> jax.Array:
        """Each video's key depends on its name, and so not on the batch, the order or the host."""
        digests = (seeded_bytes(self.config.seed, self.videos[p].name) for p in positions)
        words = np.array([np.frombuffer(digest[:8], "<u4") for digest in digests])
        return jax.random.wrap_key_data(jax.device_put(words), impl="threefry2x32")

    def target(self, title: str, position: int) -> int | None:
        """In a targeted run, a wrong class that depends only on the seed and the video's name."""
        if not self.config.targeted:
            return None
        classes = len(self.models[title].class_names or ())
        draw = int.from_bytes(seeded_bytes(self.config.seed, self.videos[position].name)[8:16])
        return (int(self.labels[title][position]) + 1 + draw % (classes - 1)) % classes

    def manifest(self, hosts: int) -> dict[str, Any]:
        """The contents of run.json. Two runs may share records only if `experiment` is equal."""
        config = self.config
        labels = {title: numbers.tolist() for title, numbers in self.labels.items()}
        return {
            "version": FORMAT_VERSION,
            "experiment": {
                "models": {title: _describe(model) for title, model in self.models.items()},
                "methods": [method.to_dict() for method in config.methods],
                **config.model_dump(exclude={"data", "models", "methods", "limit", "batch_size"}),
                "whole_video": config.attacks_whole_videos,
                "frame_rate": config.data.frame_rate,
                "videos and labels": describe_labels(self.videos, *labels.values()),
            },
            "dataset": config.data.title,
            "config": config.model_dump(mode="json"),
            **environment(),
            "hosts": hosts,
            "settings": [setting.key._asdict() for setting in self.settings],
            "unmatched_classes": self.unmatched,
            "missing_before_sampling": self.missing,
            "videos": [video.name for video in self.videos],
            "contents": describe_contents(self.videos),
            "labels": labels,
        }


def make_plan(config: Config, classifiers: Mapping[str, Classifier], earlier: Described) -> Plan:
    """`earlier` has the models of the run that this one may resume."""
    for eps in config.eps:
        check_eps(eps, np.dtype(config.pixels))
    config.data.check_present()
    models = _load(config, classifiers, earlier)
    videos = config.data.videos([model.class_names or () for model in models.values()])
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
    attacked = itertools.compress(models, [entry.attack for entry in config.models])
    grid = itertools.product(attacked, config.methods, config.frames, config.eps)
    settings = list(itertools.starmap(Setting, grid))
    return Plan(config, models, videos, labels, settings, dict(unmatched), missing)


def _load(
    config: Config, classifiers: Mapping[str, Classifier], earlier: Described
) -> dict[str, Classifier]:
    models = {}
    for entry in config.models:
        model = entry.load(classifiers, dtype=config.dtype, protocol=config.protocol)
        name = entry.name or name_of(model)
        title = entry.title or (f"{name} + {entry.defence}" if entry.defence else name)
        if title in models:
            raise ValueError("Two models have the same name. Give each its own title.")
        model = sampling_as_before(model, earlier.get(title), entry.spec)
        if entry.defence:
            model = defend(model, entry.defence)
        if entry.attack:
            check_count("frames", max(config.frames), 1, model.spec.num_frames)  # type: ignore[union-attr]
        models[title] = model
    specs = {model.spec for model in models.values()}
    if config.transfer and not config.attacks_whole_videos and len(specs) > 1:
        raise ValueError("These models take different clips, so transfer needs whole_video.")
    return models


def _describe(model: Classifier) -> dict[str, Any]:
    defence = getattr(model.apply_fn, "defence", None)
    return describe_model(model) | (
        {"defence": defence.to_dict()} if isinstance(defence, Defence) else {}
    )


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
