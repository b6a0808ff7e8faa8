"""This source against an earlier release's, side by side: time, compiling and planned memory.

Each side is a process that runs this file, which uses only names that both have.
"""

import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import sva_jax as sva


def compare(earlier: Path, load: Any, work: str, rounds: int) -> list[dict[str, Any]]:
    """`earlier` is a folder that holds the other release's `sva_jax`."""
    from benchmarks.timing import Runner, race

    roots = {"ours": Path(sva.__file__).parents[1], "earlier": earlier.resolve()}
    if not (earlier / "sva_jax").is_dir():
        raise ValueError(f"{earlier} holds no folder sva_jax.")
    processes, runners, plans = [], {}, {}
    for side, root in roots.items():
        process = subprocess.Popen(
            [sys.executable, "-P", __file__, load.name, json.dumps(load.shape), work],
            env={**os.environ, "PYTHONPATH": str(root)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        processes.append(process)
        plans[side], runners[side] = _ask(process), Runner(partial(_ask, process))
    times = race(runners, rounds)
    for process in processes:
        process.communicate()
    ours, theirs = (np.array(runner.answer) for runner in runners.values())
    error = float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    sides = {side: times[side] | plans[side] for side in roots}
    return [{"load": str(load), "work": work, "error": error, **sides}]


def _ask(process: Any) -> Any:
    print(file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())


def _serve(name: str, shape: list[int], work: str) -> None:
    """Answers the first line with what compiling took, and each further one with a run's result."""
    model, labels = sva.load_model(name, "random"), np.zeros(shape[0], int)
    clips = jax.device_put(np.random.default_rng(0).random(shape, np.float32))

    def run(model: sva.Classifier, clips: jax.Array) -> jax.Array:
        if work == "forward":
            return model(clips)
        if work == "gradient":
            return sva.mog_scores(model, clips, labels)
        key = jax.random.key(0)
        return sva.search_and_attack(model, clips, labels, key, num_frames=8, method=work).logits

    input()
    start = time.perf_counter()
    compiled = jax.jit(run).lower(model, clips).compile()
    seconds, memory = time.perf_counter() - start, compiled.memory_analysis().temp_size_in_bytes
    print(json.dumps({"compile": seconds, "bytes": memory}), flush=True)
    for _ in sys.stdin:
        print(json.dumps(compiled(model, clips).tolist()), flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3])
