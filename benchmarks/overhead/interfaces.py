"""Times every function and command: python -m benchmarks.overhead.interfaces VIDEO [--model i3d]

Each is called twice, starting from an empty cache. The weights are seeded.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import sva_jax as sva
from benchmarks.speed.cold_start import SVA
from benchmarks.timing import timed

Works = dict[str, Callable[[], Any]]

_VIDEOS = 4


def functions(name: str, video: Path, folder: Path) -> Works:
    model, key = sva.load_model(name, "random"), jax.random.key(0)
    clip = sva.read_clip(video, model.spec)
    labels = model(clip[None]).argmax(-1)
    inputs, mask = (model, clip[None], labels, key), np.arange(len(clip))[None] < 2
    jax.clear_caches()
    return {
        "save_model": partial(sva.save_model, folder / "model.safetensors", model),
        "load_model": partial(sva.load_model, weights=folder / "model.safetensors"),
        "read_clip": partial(sva.read_clip, video, model.spec),
        "write_clip": partial(sva.write_clip, folder / "clip.mkv", clip),
        "compress": partial(sva.compress, clip, 23),
        "model(clips)": partial(model, clip[None]),
        "defend": partial(sva.defend, model, sva.BitDepth()),
        "mog_scores": partial(sva.mog_scores, *inputs),
        "fri_scores, fgsm": partial(sva.fri_scores, *inputs, method="fgsm"),
        "search_frames, mog+pgd": partial(
            sva.search_frames, *inputs, num_frames=2, method="mog+pgd"
        ),
        "attack_frames": partial(sva.attack_frames, *inputs, mask),
        "search_and_attack": partial(sva.search_and_attack, *inputs, num_frames=2),
        "fewest_frames": partial(sva.fewest_frames, *inputs),
        "attack_video": lambda: sva.attack_video(model, video, key, num_frames=2).result,
    }


def commands(name: str, video: Path, folder: Path) -> Works:
    for index in range(_VIDEOS):
        own = folder / "videos" / sva.load_model(name, "random").class_names[index % 2]
        own.mkdir(parents=True, exist_ok=True)
        shutil.copy(video, own / f"{index}{video.suffix}")
    config = 'model.weights = "w"\nepochs = 1\nbatch_size = 2\ndata.root = "videos"\n'
    (folder / "train.toml").write_text(config)

    def sva_command(*arguments: Any) -> None:
        if "--out" in arguments:
            shutil.rmtree(folder / "out", ignore_errors=True)
        command = [sys.executable, *SVA, *map(str, arguments)]
        environment = {**os.environ, "SVA_CACHE": str(folder / "cache")}
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)

    options = "--weights", "w", "--frames", 2, "--out", "out"
    lines = {
        "--help": ["--help"],
        "models": ["models"],
        "convert": ["convert", "random", "--model", name, "--out", "w", "--overwrite"],
        "demo": ["demo", "--out", "out"],
        "predict": ["predict", video, "--weights", "w"],
        "attack": ["attack", video, *options],
        f"evaluate, {_VIDEOS} videos": ["evaluate", "--data=videos", "--method=mog+fgsm", *options],
        "report": ["report", "out"],
        f"finetune, {_VIDEOS} videos": ["finetune", "train.toml", "--out", "out"],
    }
    return {f"sva {title}": partial(sva_command, *line) for title, line in lines.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--model", default="i3d")
    options = parser.parse_args()
    print("| Call | First, s | Second, s |\n| --- | --: | --: |")
    with tempfile.TemporaryDirectory() as folder:
        for group in (functions, commands):
            for title, work in group(options.model, options.video.absolute(), Path(folder)).items():
                print(f"| {title} | {timed(work)[0]:.2f} | {timed(work)[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
