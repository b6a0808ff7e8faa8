"""The wait for a first answer: compiling a call, and one video in a new process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import sva_jax as sva
from benchmarks.speed.tables import Row
from benchmarks.speed.workload import Workload, seeded_model
from benchmarks.timing import PeakMemory

SVA = ["-c", "from sva_jax.cli.main import main; main()"]
_RUNS = {  # in this order, with one cache
    "auto, N = 8, empty cache": [],
    "auto, another N and eps": ["--frames", "3", "--eps", "4/255"],
    "mog+pgd, N = 8, first use": ["--method", "mog+pgd"],
    "mog+pgd again": ["--method", "mog+pgd"],
}


def compiling(load: Workload) -> list[Row]:
    """Tracing and compiling at N = 2, each from empty caches, beside those of one gradient."""
    seconds = {}
    for work in ("gradient", "auto", "fri-g+pgd"):
        jax.clear_caches()
        seconds[work] = load.compile(work, 2)[1]
    return [
        {"load": str(load), "work": work, "total": total, "share": total / seconds["gradient"]}
        for work, total in seconds.items()
    ]


def cold_start(name: str, with_torch: bool) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, model = Path(scratch), seeded_model(name)
        video = folder / "video.mkv"
        sva.write_clip(video, np.random.default_rng(0).integers(0, 256, model.spec.shape, np.uint8))
        command = [*SVA, "attack", video]
        command += ["--model", name, "--weights", "random", "--out", folder / "out", "--overwrite"]
        rows = {work: _run([*command, *options], folder) for work, options in _RUNS.items()}
        if with_torch:
            import torch

            from benchmarks.pytorch.forms import forms

            torch.save(forms(name, model)["channels-last"], folder / "network")
            script = ["-m", "benchmarks.pytorch.once", folder / "network", video]
            rows["mog+pgd in PyTorch, channels-last"] = _run(script, folder)
    return [{"load": name, "work": work, **row} for work, row in rows.items()]


def _run(arguments: list[Any], cache: Path) -> Row:
    environment = {**os.environ, "SVA_CACHE": str(cache)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    pipes: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], env=environment, **pipes)
    with PeakMemory(process.pid) as memory:
        errors = process.communicate()[1]
    if process.returncode:
        raise RuntimeError(errors)
    return {"total": time.perf_counter() - start, "bytes": memory.peak}
