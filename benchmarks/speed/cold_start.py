"""One video in a new process, from the first import to the answer: time and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import sva_jax as sva
from benchmarks.speed.tables import Row
from benchmarks.speed.workload import seeded_model
from benchmarks.timing import PeakMemory

SVA = ["-c", "from sva_jax.cli.main import main; main()"]
_SECONDS_TO_PEAK = 20  # XLA allocates once, and the first trial attacks touch all of it


def cold_start(name: str, with_torch: bool) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder, model = Path(scratch), seeded_model(name)
        video = folder / "video.mkv"
        sva.write_clip(video, np.random.default_rng(0).integers(0, 256, model.spec.shape, np.uint8))
        command = [*SVA, "attack", video]
        command += ["--model", name, "--weights", "random", "--out", folder / "out", "--overwrite"]
        rows = {
            "mog+pgd, first run": _run([*command, "--method", "mog+pgd"], folder),
            "mog+pgd, cache warm": _run([*command, "--method", "mog+pgd"], folder),
            "fri-g+pgd, first run, stopped early": _run(
                [*command, "--method", "fri-g+pgd"], folder, stop=True
            ),
        }
        if with_torch:
            import torch

            from benchmarks.pytorch.forms import forms

            torch.save(forms(name, model)["channels-last"], folder / "network")
            script = ["-m", "benchmarks.pytorch.once", folder / "network", video]
            rows["mog+pgd in PyTorch, channels-last"] = _run(script, folder)
    return [{"load": name, "work": work, **row} for work, row in rows.items()]


def _run(arguments: list[Any], cache: Path, *, stop: bool = False) -> Row:
    environment = {**os.environ, "SVA_CACHE": str(cache)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    start, before_attack, errors = time.perf_counter(), None, []
    pipes: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, *arguments], env=environment, **pipes)
    with process, PeakMemory(process.pid) as memory:
        for line in process.stderr:
            errors.append(line)
            if line.startswith("Attacking"):
                before_attack = time.perf_counter() - start
                if stop:
                    time.sleep(_SECONDS_TO_PEAK)
                    process.kill()
    if before_attack is None or (process.returncode and not stop):
        raise RuntimeError("".join(errors))
    total = None if stop else time.perf_counter() - start
    return {"before_attack": before_attack, "total": total, "bytes": memory.peak}
