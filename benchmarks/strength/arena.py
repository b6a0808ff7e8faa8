"""One model at one crop, and the clips of a dataset that it classifies correctly."""

import dataclasses
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

import sva_jax as sva
from sva_jax.datasets.videos import Video
from sva_jax.evaluation.config import Config
from sva_jax.evaluation.plan import make_plan
from sva_jax.runs.store import read_entries

Records = list[dict[str, Any]]


class Arena:
    def __init__(self, config: Config, out: Path, crop: int | None) -> None:
        plan = make_plan(config, {})
        ((self.name, model),) = plan.models.items()
        spec = model.spec
        if crop and crop < spec.crop:
            resize = np.round(np.multiply(spec.resize, crop / spec.crop)).astype(int).tolist()
            spec = dataclasses.replace(spec, resize=resize, crop=crop)
        self.model = dataclasses.replace(model, spec=spec)
        self.title = f"{self.name}, {spec.num_frames} x {spec.crop} x {spec.crop}"
        self.folder = out / f"{self.name}-{spec.crop}"
        # auto was tuned on the others.
        self.held_out = {video.name for video in plan.videos[1::2]}

        self._correct = [
            (video, label)
            for video, label in zip(plan.videos, plan.labels[self.name], strict=True)
            if self.model(video.sample([spec])[0].clip[None]).argmax() == label
        ]
        self._data = config.data.model_dump(exclude_unset=True)
        if isinstance(plan.videos[0].source, Path):  # spares attacking the others
            self.folder.mkdir(parents=True, exist_ok=True)
            listed = self.folder / "correct.txt"
            listed.write_text(
                "".join(
                    f"{v.source.relative_to(config.data.root).as_posix()} {label}\n"
                    for v, label in self._correct
                ),
                "utf-8",
            )
            self._data = {"kind": "list", "name": config.data.title, "root": config.data.root}
            self._data |= {"splits": listed, "label_base": 0, "classes": "model"}

    def evaluate(self, name: str, levels: list[int], **keys: Any) -> dict[tuple, Records]:
        """The records of the clips that began correct, by (method, N, eps in levels)."""
        folder = sva.evaluate(
            classifiers={self.name: self.model},
            out=self.folder / name,
            data=self._data,
            eps=[level / 255 for level in levels],
            **{"top5": False, **keys},
        )
        runs = defaultdict(list)
        for record in read_entries(folder, "records"):
            if record["clean_rank"] == 1:
                runs[record["method"], record["num_frames"], round(255 * record["eps"])] += [record]
        return dict(runs)

    def videos(self, count: int) -> list[tuple[Video, int]]:
        """With their labels, evenly spread over the correct ones that were held out."""
        held_out = [pair for pair in self._correct if pair[0].name in self.held_out]
        return [held_out[place * len(held_out) // count] for place in range(count)]

    def sample(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        chosen = self.videos(count)
        clips = [video.sample([self.model.spec])[0].clip for video, _ in chosen]
        return np.stack(clips), np.array([label for _, label in chosen])
