"""The [data] table of a config, and the videos that it describes."""

import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from sva_jax.datasets import generated, layouts
from sva_jax.datasets.labels import mapped_classes
from sva_jax.datasets.listed import listed_videos
from sva_jax.datasets.videos import Video, each_once
from sva_jax.models.zoo import ZOO
from sva_jax.runs.config_files import ConfigPath, ConfigTable
from sva_jax.video.timing import DEFAULT_FRAME_RATE

# For each kind, the keys that it needs and the further keys that it reads.
_KEYS = {
    "folders": ({"root"}, {"frame_rate"}),
    "ucf101": ({"root", "splits"}, {"split", "fold", "frame_rate"}),
    "hmdb51": ({"root", "splits"}, {"split", "fold", "frame_rate"}),
    "kinetics400": ({"root", "splits"}, {"frame_rate"}),
    "list": ({"root", "splits", "label_base", "classes"}, {"frame_rate"}),
    "tfds": ({"root"}, {"split", "builder", "frame_rate"}),
    "motions": (set(), {"count"}),
}
_FRAME_RATES = {"hmdb51": 30, "kinetics400": 30}  # UCF101's is the default


class DataConfig(ConfigTable):
    """docs/experiments.md explains each key."""

    kind: Literal["folders", "ucf101", "hmdb51", "kinetics400", "list", "tfds", "motions"] = (
        "folders"
    )
    name: str | None = None
    root: ConfigPath = Path()
    splits: ConfigPath = Path()
    split: str = "test"
    fold: Literal[1, 2, 3] = 1
    label_base: Literal[0, 1] = 0
    classes: Literal["model"] | ConfigPath = "model"
    builder: str | None = None
    count: PositiveInt = 64
    frame_rate: Annotated[float, Field(ge=0.001, le=100_000)] | None = None
    mapping: ConfigPath | None = None
    unmatched: Literal["refuse", "skip"] = "refuse"

    @model_validator(mode="after")
    def _check_keys_of_kind(self) -> Self:
        needed, optional = _KEYS[self.kind]
        given = self.model_fields_set - {"kind", "name", "mapping", "unmatched"}
        if missing := needed - given:
            raise ValueError(f"kind {self.kind!r} needs {' and '.join(sorted(missing))}.")
        if unused := given - needed - optional:
            raise ValueError(f"kind {self.kind!r} does not use {' or '.join(sorted(unused))}.")
        if self.kind != "tfds" and self.split not in ("train", "test"):
            raise ValueError(f"split is 'train' or 'test', not {self.split!r}.")
        if self.kind == "list" and self.classes == "model" and self.mapping:
            raise ValueError(
                'a mapping renames classes, but with classes = "model" the labels are the '
                "model's own numbers. Give classes a file that names the labels."
            )
        return self

    @property
    def title(self) -> str:
        has_own_name = self.kind not in ("folders", "list", "tfds")
        return self.name or (
            self.kind if has_own_name else self.builder or self.root.resolve().name
        )

    def check_present(self) -> None:
        """Before a model is downloaded for nothing."""
        for noun, path in [("dataset folder", self.root), ("file", self.splits)]:
            if not path.exists():
                raise FileNotFoundError(f"There is no {noun} at {path}.")

    def videos(self, known: Sequence[Collection[str]] = ()) -> list[Video]:
        """`known` has each model's classes, which settle how a file of classes is to be read."""
        split: layouts.Split = "train" if self.split == "train" else "test"
        match self.kind:
            case "folders":
                found = layouts.class_folders(self.root)
            case "ucf101":
                found = layouts.ucf101(self.root, self.splits, split, self.fold)
            case "hmdb51":
                found = layouts.hmdb51(self.root, self.splits, split, self.fold)
            case "kinetics400":
                found = layouts.kinetics(self.root, self.splits)
            case "list":
                classes = None if self.classes == "model" else self.classes
                if self.mapping:
                    known = [*known, mapped_classes(self.mapping, itertools.chain(*known))]
                found = listed_videos(self.root, self.splits, self.label_base, classes, known)
            case "tfds":
                found = generated.tfds_videos(self.root, self.builder, self.split)
            case "motions":
                found = generated.motions(self.count, ZOO["demo"].preprocessing.spec)
        rate = self.frame_rate or _FRAME_RATES.get(self.kind, DEFAULT_FRAME_RATE)
        videos = each_once(video._replace(frame_rate=rate) for video in found)
        if not any(video.exists for video in videos):
            listed = f" of the {len(videos)} listed, such as {videos[0].name}" if videos else ""
            raise ValueError(f"{self.root} holds no video{listed}.")
        return videos
