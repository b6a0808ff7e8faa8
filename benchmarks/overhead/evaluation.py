"""What evaluation adds: python -m benchmarks.overhead.evaluation {speed VIDEOS | memory}"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import sva_jax as sva
from benchmarks.timing import PeakMemory, timed
from sva_jax.datasets.videos import video_files


def speed(root: Path, count: int = 8) -> None:
    """`mog+pgd` on I3D over real files, with the bare call timed between their records."""
    model, key = sva.load_model("i3d", "random"), jax.random.key(0)
    names = video_files(root)[:count]
    clips = jax.device_put(sva.read_clip(root / names[0], model.spec)[None])
    bare, stamps = [], []

    def between_records(finished: int, total: int) -> None:
        start = time.perf_counter()
        bare.append(
            timed(
                lambda: sva.search_and_attack(
                    model, clips, np.zeros(1, int), key, num_frames=8, method="mog+pgd"
                )
            )[0]
        )
        stamps.append((start, time.perf_counter()))

    with tempfile.TemporaryDirectory() as out:
        (listing := Path(out, "list.txt")).write_text("".join(f"{name} 0\n" for name in names))
        data = {
            "kind": "list",
            "root": root,
            "splits": listing,
            "label_base": 0,
            "classes": "model",
        }
        sva.evaluate(
            data=data,
            classifiers={"i3d": model},
            methods="mog+pgd",
            out=out,
            on_progress=between_records,
        )
    steps = [start - end for (_, end), (start, _) in itertools.pairwise(stamps)]
    for name, seconds in {"evaluation": steps[1:], "bare call": bare[2:]}.items():  # once compiled
        low, median, high = min(seconds), statistics.median(seconds), max(seconds)
        print(f"{name}: {median:.2f} s a clip ({low:.2f} to {high:.2f})")


def memory() -> None:
    """The demo model's peak resident memory over each 500 of 5,000 clips."""
    spans = [PeakMemory().__enter__()]

    def next_span(finished: int, total: int) -> None:
        if finished >= 500 * len(spans):
            spans[-1].__exit__()
            print(f"to {finished} clips: {spans[-1].peak / 1e6:.0f} MB")
            spans.extend([PeakMemory().__enter__()] if finished < total else [])

    with tempfile.TemporaryDirectory() as out:
        data = {"kind": "motions", "count": 5000}
        sva.evaluate(data=data, models="demo", methods="mog+fgsm", out=out, on_progress=next_span)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["speed", "memory"])
    parser.add_argument("videos", nargs="?", type=Path, default=Path(), help="a folder of videos")
    options = parser.parse_args()
    speed(options.videos) if options.measure == "speed" else memory()
