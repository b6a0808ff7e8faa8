"""This source against an earlier release's, side by side: time, compiling and planned memory.

Each side is a process that runs this file, so it imports only what both sides have. Times are
processor seconds of all threads, which other work on the machine disturbs least.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import sva_jax as sva


def compare(earlier: Path, load: Any, work: str, rounds: int) -> list[dict[str, Any]]:
    """`earlier` is a folder that holds the other release's `sva_jax`."""
    if not (earlier / "sva_jax").is_dir():
        raise ValueError(f"{earlier} holds no folder sva_jax.")
    command = [sys.executable, "-P", __file__, load.name, json.dumps(load.shape), work]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = {
        side: subprocess.Popen(command, env={**os.environ, "PYTHONPATH": str(root)}, **pipes)
        for side, root in [("ours", Path(sva.__file__).parents[1]), ("earlier", earlier.resolve())]
    }
    compiling = _ask(*processes.values())  # at once, so that both meet the same machine
    turns = [[_ask(process)[0] for process in processes.values()] for _ in range(rounds + 1)]
    row = {"load": str(load), "work": work}
    for index, (side, process) in enumerate(processes.items()):
        process.communicate()
        seconds = [turn[index]["seconds"] for turn in turns[1:]]
        spread = {"median": statistics.median(seconds), "low": min(seconds), "high": max(seconds)}
        row[side] = compiling[index] | spread
    ours, theirs = (np.array(run["answer"]) for run in turns[-1])
    return [{**row, "error": float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))}]


def _ask(*processes: Any) -> list[dict[str, Any]]:
    for process in processes:
        print(file=process.stdin, flush=True)
    return [json.loads(process.stdout.readline()) for process in processes]


def _serve(name: str, shape: list[int], work: str) -> None:
    """Answers the first line with what compiling took, and each further one with a run."""
    model, labels = sva.load_model(name, "random"), np.zeros(shape[0], int)
    clips = jax.device_put(np.random.default_rng(0).random(shape, np.float32))

    def run(model: sva.Classifier, clips: jax.Array) -> jax.Array:
        if work == "forward":
            return model(clips)
        if work == "gradient":
            return sva.mog_scores(model, clips, labels)
        key = jax.random.key(0)
        return sva.search_and_attack(model, clips, labels, key, num_frames=8, method=work).logits

    compiled = None
    for _ in sys.stdin:
        start = time.process_time()
        if compiled is None:
            compiled = jax.jit(run).lower(model, clips).compile()
            memory = compiled.memory_analysis().temp_size_in_bytes
            reply = {"bytes": memory, "compile": time.process_time() - start}
        else:
            reply = {"answer": compiled(model, clips).tolist()}
        print(json.dumps({**reply, "seconds": time.process_time() - start}), flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3])
