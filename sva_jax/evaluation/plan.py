"""A config resolved into models, videos, labels and the grid of settings."""

import itertools
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from sva_jax.core.spec import ClipSpec
from sva_jax.datasets.labels import match_classes, read_mapping
from sva_jax.datasets.loading import Loaded, seeded_bytes, stratified_sample
from sva_jax.datasets.videos import Video
from sva_jax.defences.defence import Defence
from sva_jax.defences.defend import defend, undefended
from sva_jax.engine.checks import check_count, check_eps
from sva_jax.engine.classifier import Classifier
from sva_jax.evaluation.config import FEWEST, Config
from sva_jax.methods.fewest import Fewest
from sva_jax.methods.method import Strategy
from sva_jax.methods.names import method_name
from sva_jax.models.loading import name_of, takes_any_classes
from sva_jax.runs.identity import Experiment, describe_contents, describe_model, differences
from sva_jax.runs.resuming import environment, sampling_as_before
from sva_jax.runs.store import FORMAT_VERSION, SettingKey
from sva_jax.video.compression import H264
from sva_jax.video.sampling import SampledClip

Described = Mapping[str, dict[str, Any]]  # models by their titles, or methods by their names


class Setting(NamedTuple):
    model: str
    method: Strategy
    num_frames: int
    eps: float
    name: str  # the method's

    @property
    def key(self) -> SettingKey:
        return SettingKey(self.model, self.name, self.num_frames, self.eps)


@dataclass(frozen=True)
class Plan:
    config: Config
    models: dict[str, Classifier]
    videos: list[Video]
    labels: dict[str, np.ndarray]  # for each model, its class number of each video
    settings: list[Setting]
    unmatched: dict[str, int]  # the classes that are left out, and their numbers of videos
    missing: list[str]  # listed videos that a limited run could not draw from
    listed: frozenset[str]  # all the dataset's videos

    @property
    def specs(self) -> list[ClipSpec]:
        return list(dict.fromkeys(model.spec for model in self.models.values() if model.spec))

    @cached_property
    def descriptions(self) -> dict[str, dict[str, Any]]:
        return {title: _describe(model) for title, model in self.models.items()}

    @cached_property
    def bare(self) -> dict[str, str]:
        """For each defended model, the title in `attacked` of the one behind its defence."""

        def title_of_bare(title: str, bare: Classifier) -> str:
            for other, model in self.models.items():
                hashes = {self.descriptions[one]["weights_sha256"] for one in (title, other)}
                if len(hashes) == 1 and (model.apply_fn, model.spec) == (bare.apply_fn, bare.spec):
                    return other
            return f"{title}, without its defence"

        found = {title: undefended(model) for title, model in self.models.items()}
        return {
            t: title_of_bare(t, bare) for t, bare in found.items() if bare is not self.models[t]
        }

    @cached_property
    def behind_h264(self) -> dict[tuple[str, int], str]:
        """For each model and CRF, the title in `attacked` of the model behind that encoder."""
        pairs = itertools.product(self.models, self.config.crf)
        return {(title, crf): f"{title}, through H.264 at CRF {crf}" for title, crf in pairs}

    @cached_property
    def attacked(self) -> dict[str, Classifier]:
        """The models, and the forms of them that unaware and aware attacks climb."""
        bare = {name: undefended(self.models[title]) for title, name in self.bare.items()}
        compressing = {
            name: defend(self.models[title], H264(crf))
            for (title, crf), name in self.behind_h264.items()
        }
        return bare | compressing | self.models

    def judges_of(self, title: str) -> list[str]:
        """The models to which attacks on this one are transferred."""
        return [other for other in self.models if other != title and self.config.transfer]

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
        """The contents of run.json, if this is all that its folder holds."""
        config = self.config
        growing = {"data", "models", "methods", "frames", "eps", "limit"}
        return {
            "version": FORMAT_VERSION,
            "experiment": {
                "models": self.descriptions,
                "methods": {one.key.method: one.method.to_dict() for one in self.settings},
                **config.model_dump(exclude=growing | {"batch_size", "chunk_size"}),
                "whole_video": config.attacks_whole_videos,
                "frame_rate": config.data.frame_rate,
            },
            "licences": {
                title: licence
                for title, model in self.models.items()
                if (licence := getattr(undefended(model).apply_fn, "licence", None))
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
        }


def make_plan(config: Config, classifiers: Mapping[str, Classifier], earlier: Experiment) -> Plan:
    """`earlier` is the experiment that this one may resume, or empty."""
    for eps in config.eps:
        check_eps(eps, np.dtype(config.pixels))
    config.data.check_present()
    models = _load(config, classifiers, earlier.get("models", {}))
    videos = config.data.videos([model.class_names or () for model in models.values()])
    matches = _match(config, videos, models)
    matched = set.intersection(*map(set, matches.values()))
    unmatched = Counter(str(video.label) for video in videos if video.label not in matched)
    listed = frozenset(video.name for video in videos)
    videos, missing = [video for video in videos if video.label in matched], []
    if config.limit:
        missing = [video.name for video in videos if not video.exists]
        videos = stratified_sample([v for v in videos if v.exists], config.limit, config.seed)
    if not any(video.exists for video in videos):
        raise ValueError("No video that is present has a class of the model. Give a mapping file.")
    labels = {
        title: np.array([of[video.label] for video in videos]) for title, of in matches.items()
    }
    settings = _settings(config, models, earlier.get("methods", {}))
    return Plan(config, models, videos, labels, settings, dict(unmatched), missing, listed)


def _settings(config: Config, models: dict[str, Classifier], earlier: Described) -> list[Setting]:
    fewest = []
    for method in config.methods if FEWEST in config.frames else ():
        with suppress(ValueError):  # the grid's other methods take only its numbers
            fewest.append(Fewest(method))  # type: ignore[arg-type]
    counts = [count for count in config.frames if isinstance(count, int)]
    if FEWEST in config.frames and len(fewest) < (1 if counts else len(config.methods)):
        raise ValueError("Only the methods auto and square can look for the fewest frames.")
    settings = []
    for title in itertools.compress(models, [entry.attack for entry in config.models]):
        length = models[title].spec.num_frames  # type: ignore[union-attr]
        check_count("frames", max(counts, default=1), 1, length)
        works = [*itertools.product(config.methods, counts), *((one, length) for one in fewest)]
        settings += [
            Setting(title, method, count, eps, _name(method, earlier))
            for method, count in works
            for eps in config.eps
        ]
    return settings


def _name(method: Strategy, earlier: Described) -> str:
    """A method that has gained a field since it was stored prints differently, but is the same."""
    parts = {"method": method.to_dict()}
    same = (name for name, old in earlier.items() if not differences({"method": old}, parts, {}))
    return next(same, method_name(method))


def _load(
    config: Config, classifiers: Mapping[str, Classifier], earlier: Described
) -> dict[str, Classifier]:
    def dataset_classes() -> list[str | int]:
        return [video.label for video in config.data.videos()]

    models = {}
    for entry in config.models:
        model = entry.load(
            classifiers, dataset_classes, dtype=config.dtype, protocol=config.protocol
        )
        name = entry.name or name_of(model)
        title = entry.title or (f"{name} + {entry.defence}" if entry.defence else name)
        if title in models:
            raise ValueError("Two models have the same name. Give each its own title.")
        model = sampling_as_before(model, earlier.get(title), entry.spec)
        if entry.defence:
            model = defend(model, entry.defence)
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
            hint = " Or let this model take the dataset's names, with --classes dataset."
            raise ValueError(
                f"{len(unmatched)} of the dataset's {len(classes)} classes are not {title}'s, such "
                f"as {', '.join(unmatched[:4])}. Under [data], give a mapping file, or set "
                'unmatched = "skip" to evaluate the matching classes alone.'
                + hint
                * takes_any_classes(undefended(model))
            )
    return matches
