"""The ported transformers against transformers' own classes, and what `from_torch` costs."""

import argparse
import copy
import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import jax
import numpy as np
import torch
import torchvision
import transformers
from torch import Tensor, nn

import sva_jax as sva
from benchmarks.pytorch.forms import DEVICE, finished
from benchmarks.pytorch.transformers import like, published_xclip
from benchmarks.speed.against_torch import checked_error, race_row
from benchmarks.speed.tables import Row
from benchmarks.speed.workload import Workload
from benchmarks.timing import Runner, race, timed

_STEPS = 20
_LEVELS = 2, 1
_PROCESSOR = {"size": 224, "image_mean": 0.45, "image_std": 0.225}


def cases(options: argparse.Namespace) -> Iterator[tuple[str, Callable[[], list[Row]]]]:
    for name in ("xclip", "videomae", "timesformer"):
        yield f"transformers/{name}", partial(gradient, name, options.rounds)
    yield "from_torch/swin3d_t", partial(overhead, Workload("swin3d_t", 8, 112), options.rounds)
    if options.videos:
        yield "sketch/xclip", partial(auto_on_xclip, options.videos)


def _both_sides(name: str) -> tuple[sva.Classifier, sva.Classifier, nn.Module]:
    """Our port in float32 and in bfloat16, and transformers' module with the same weights."""
    types = "float32", "bfloat16"
    if name == "xclip":
        exact, rounded = (sva.load_model(name, dtype=dtype) for dtype in types)
        return exact, rounded, published_xclip(exact.class_names).to(DEVICE)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, num_labels=400)
    module = transformers.AutoModelForVideoClassification.from_config(config)
    with tempfile.TemporaryDirectory() as folder:
        module.save_pretrained(folder)
        Path(folder, "preprocessor_config.json").write_text(json.dumps(_PROCESSOR))
        exact, rounded = (sva.load_model(weights=folder, dtype=dtype) for dtype in types)
    return exact, rounded, module.eval().requires_grad_(False).to(DEVICE)


def _slope(module: nn.Module, clips: Tensor) -> Tensor:
    """Of the log odds against class 0."""
    clips = clips.detach().requires_grad_()
    output = module(clips.to(next(module.parameters()).dtype))
    logits = getattr(output, "logits", output).float()
    return torch.autograd.grad((logits[:, 1:].logsumexp(1) - logits[:, 0]).sum(), clips)[0]


def gradient(name: str, rounds: int) -> list[Row]:
    exact, rounded, module = _both_sides(name)
    load, network = Workload(name, *exact.spec.shape[:2]), exact.apply_fn.module
    mean, std = (torch.tensor(x, device=DEVICE)[:, None, None] for x in (network.mean, network.std))
    clips = torch.tensor(np.asarray(load.clips), device=DEVICE).movedim(-1, 2).contiguous()

    def scores(module: nn.Module) -> Tensor:
        return (_slope(module, (clips - mean) / std) / std).abs().sum((2, 3, 4))

    runners = {
        "ours": Runner(partial(sva.mog_scores, exact, load.clips, load.labels)),
        "PyTorch": Runner(finished(partial(scores, module))),
    }
    if name == "xclip":
        runners |= {
            "ours, bfloat16": Runner(partial(sva.mog_scores, rounded, load.clips, load.labels)),
            "PyTorch, bfloat16": Runner(
                finished(partial(scores, copy.deepcopy(module).bfloat16()))
            ),
        }
    times = race(runners, rounds)
    rows = []
    for suffix, tolerance in {"": 2e-3, ", bfloat16": 0.1}.items():
        if (ours := f"ours{suffix}") in runners:
            error = checked_error(ours, runners[ours].answer, runners["PyTorch"].answer, tolerance)
            sides = times[ours], times[f"PyTorch{suffix}"]
            rows.append(race_row(load, f"gradient{suffix}", *sides, "eager", error=error))
    return rows


def overhead(load: Workload, rounds: int) -> list[Row]:
    """A long attack through `from_torch`, against its bare passes."""
    torch.manual_seed(0)
    module = torchvision.models.get_model(load.name).eval().requires_grad_(False).to(DEVICE)
    clips = torch.tensor(np.asarray(load.clips), device=DEVICE).movedim(-1, 1).contiguous()
    method, model = sva.Method(sva.Uniform(), sva.PGD(steps=_STEPS)), sva.from_torch(module)

    def bare_passes() -> Tensor:
        for _ in range(_STEPS):
            _slope(module, clips)
        with torch.no_grad():
            return module(clips) - module(clips)  # the verdicts, before and after

    runners = {
        "ours": Runner(lambda: load.attack(method, 2, model).logits),
        "torch": Runner(finished(bare_passes), first_call=0),
    }
    times = race(runners, rounds)
    return [race_row(load, f"{_STEPS} steps of PGD", times["ours"], times["torch"], "bare passes")]


def auto_on_xclip(videos: list[Path]) -> list[Row]:
    """At N = 1, against each video's predicted class. The sides take turns, clip by clip."""
    port = sva.load_model("xclip")
    models = {
        "ours": port,
        "torch": like(port, published_xclip(port.class_names).to(DEVICE, torch.bfloat16)),
    }
    clips = [sva.read_clip(video, port.spec)[None] for video in videos]
    labels, key = [port(clip).argmax(-1) for clip in clips], jax.random.key(0)

    def attack(side: str, place: int, eps: float) -> tuple[float, sva.Result]:
        inputs = models[side], clips[place], labels[place], key
        return timed(partial(sva.search_and_attack, *inputs, num_frames=1, eps=eps))

    first_calls, rows = {side: attack(side, 0, 0.0)[0] for side in models}, []
    for levels in _LEVELS:
        runs = [{side: attack(side, n, levels / 255) for side in models} for n in range(len(clips))]
        row: Row = {"load": f"xclip, {len(clips)} videos", "work": f"auto, eps {levels}/255"}
        for side in models:
            seconds, results = zip(*(run[side] for run in runs), strict=True)
            row[side] = {
                "median": sum(seconds),
                "first_call": first_calls[side],
                "fooled": sum(bool(result.success[0]) for result in results),
                "passes": sum(int(result.gradient_passes[0]) for result in results),
            }
        rows.append(row)
    return rows
