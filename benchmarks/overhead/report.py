"""How long a report takes: python -m benchmarks.overhead.report [--videos 1250] [--out DIR]

The records are made up, in the shape of a real run: 5 models, 2 methods, 4 N and 2 eps, with
transfer between the models.
"""

import argparse
import itertools
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import sva_jax as sva
from sva_jax.runs.store import MANIFEST, Record, SettingKey, Store

MODELS = [f"model {letter}" for letter in "ABCDE"]
METHODS, FRAMES, EPS = ["auto", "fri+pgd"], [1, 2, 4, 8], [2 / 255, 4 / 255]


def made_up_run(folder: Path, videos: int, models: list[str] = MODELS) -> int:
    """Gives the number of records."""
    sva.evaluate(
        data={"kind": "motions", "count": 1}, models="demo", methods="mog+fgsm", out=folder / "seed"
    )
    (template,) = sva.read_records(folder / "seed")
    manifest = json.loads((folder / "seed" / MANIFEST).read_text())
    experiment = manifest["experiment"]
    experiment["models"] = dict.fromkeys(models, experiment["models"]["demo"])
    experiment["methods"] = {name: sva.as_method(name).to_dict() for name in METHODS}
    settings = list(itertools.starmap(SettingKey, itertools.product(models, METHODS, FRAMES, EPS)))
    names = [f"class {number % 101}/{number}.avi" for number in range(videos)]
    manifest |= {"settings": [key._asdict() for key in settings], "videos": names, "contents": []}
    (folder / MANIFEST).write_text(json.dumps(manifest))
    generator = np.random.default_rng(0)

    def records(video: str) -> Iterator[Record]:
        strength = dict(zip(models, generator.lognormal(1, 1, len(models)), strict=True))

        def verdict(model: str, force: float) -> Record:
            rank = 1 + int(force * generator.uniform(0.7, 1.3) / strength[model])
            clean = 1 if strength[model] > 0.8 else 2
            return {"clean_rank": clean, "adversarial_rank": rank, "success": rank > 1}

        for key in settings:
            force = key.num_frames * key.eps * 255 / (1 + models.index(key.model))
            others = (other for other in models if other != key.model)
            yield (
                template
                | key._asdict()
                | verdict(key.model, force)
                | {
                    "video": video,
                    "label_class": video.partition("/")[0],
                    "frames": generator.permutation(16)[: key.num_frames].tolist(),
                    "scores": generator.gamma(2 + np.sin(np.arange(16))).round(4).tolist(),
                    "transfer": [{"model": other, **verdict(other, force / 9)} for other in others],
                }
            )

    Store(folder, 0).append("records", itertools.chain.from_iterable(map(records, names)))
    return videos * len(settings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=1250, help="each has 80 records")
    parser.add_argument("--out", type=Path, help="keeps the run and its report")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        count = made_up_run(folder := options.out or Path(scratch), options.videos)
        start, cpu = time.perf_counter(), time.process_time()
        sva.write_report(folder)
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        print(f"{count} records: {seconds:.1f} s ({cpu:.1f} s of CPU time)")
