"""Races against PyTorch. Each function returns the rows of one table."""

from functools import partial
from typing import Any

import jax
import numpy as np
import torch

import sva_jax as sva
from benchmarks.pytorch.attacks import EPS, STEPS, Attacker
from benchmarks.pytorch.forms import DEVICE, finished, forms, to_torch
from benchmarks.speed.tables import Row
from benchmarks.speed.workload import Workload, relative_error, seeded_model
from benchmarks.timing import Runner, race

_SAMPLED_TRIALS = 8
# Forward passes agree to rounding. A gradient also feels each ReLU that the rounding flips.
_TOLERANCE = (
    {"forward": 1e-4, "gradient": 2e-3}
    if DEVICE.type == "cpu"
    else {"forward": 1e-3, "gradient": 5e-2}
)


def _attacker(load: Workload, forward: str, gradient: str, **options: Any) -> Attacker:
    networks = forms(load.name, load.model)
    return Attacker(
        networks[forward], networks[gradient], torch.zeros(1, dtype=int, device=DEVICE), **options
    )


def _torch_pass(load: Workload, work: str, form: str) -> Runner:
    attacker, clips = _attacker(load, form, form), to_torch(load.clips)
    if form == "eager":
        clips = clips.contiguous()
    function = attacker.logits if work == "forward" else attacker.mog
    return Runner(finished(partial(function, clips), exact=work == "forward"))


def _our_pass(load: Workload, work: str, model: sva.Classifier) -> Runner:
    if work == "forward":
        return Runner(partial(model, load.clips))
    return Runner(partial(sva.mog_scores, model, load.clips, load.labels))


def race_row(load: Workload, work: str, ours: Row, theirs: Row, form: str, **more: Any) -> Row:
    return {"load": str(load), "work": work, "ours": ours, "torch": theirs, "form": form, **more}


def checked_error(what: str, actual: Any, expected: Any, tolerance: float) -> float:
    if not (error := relative_error(actual, expected)) < tolerance:
        raise AssertionError(f"{what}: the two sides differ by {error:.1e}, past {tolerance:.0e}.")
    return error


def passes(load: Workload, rounds: int, candidates: dict[str, list[str]]) -> list[Row]:
    """The forward pass and the input gradient, against the fastest of the candidate forms."""
    rows = []
    for work, names in candidates.items():
        runners = {"ours": _our_pass(load, work, load.model)}
        runners |= {form: _torch_pass(load, work, form) for form in names}
        times = race(runners, rounds)
        best = min(names, key=lambda form: times[form]["median"])
        error = checked_error(work, runners["ours"].answer, runners[best].answer, _TOLERANCE[work])
        rows.append(race_row(load, work, times["ours"], times[best], best, error=error, all=times))
    return rows


def mog_pgd(load: Workload, rounds: int, best: tuple[str, str]) -> list[Row]:
    attacker, clips = _attacker(load, *best), to_torch(load.clips)
    runners = {
        "ours": Runner(lambda: load.attack("mog+pgd", 8).logits),
        "torch": Runner(finished(lambda: attacker.mog_pgd(clips, 8)), first_call=0),
    }
    times = race(runners, rounds)
    return [race_row(load, "mog+pgd, N = 8", times["ours"], times["torch"], " + ".join(best))]


def searches(
    load: Workload, attack: str, counts: dict[str, int], best: tuple[str, str], batch: int
) -> list[Row]:
    """Ours in full, for each search and its N. PyTorch runs a sample of its trials.

    They all cost the same. Half of the sample comes before our runs, and half after.
    """
    sides = {
        "torch": _Round(_attacker(load, *best, batch=batch), load, attack),
        "published": _Round(_attacker(load, "eager", "eager", shares=False), load, attack),
    }
    ours = {}
    for search, count in counts.items():
        compiled, seconds = load.compile(f"{search}+{attack}", count)  # spares a warm-up of minutes
        work = partial(compiled, load.model, load.clips, jax.random.key(0))
        ours[search] = Runner(work, first_call=seconds)
    before, after = zip(*(side.halves for side in sides.values()), strict=True)
    gradients = [side.gradient for side in sides.values() if side.gradient]
    for runner in [*before, *gradients, *ours.values(), *after]:
        runner.run()

    rows = []
    for search, runner in ours.items():
        rounds = counts[search] if search == "fri-g" else 1
        row = {"load": str(load), "work": f"{search}+{attack}, N = {counts[search]}"}
        row |= {"ours": runner.summary()} | {n: side.times(rounds) for n, side in sides.items()}
        if attack == "fgsm":  # PGD's random starts differ, so a test checks it instead
            scores = np.concatenate([half.answer for half in sides["torch"].halves])
            tolerance = _TOLERANCE["gradient"]
            ours_there = np.asarray(runner.answer.scores[0])[sides["torch"].frames]
            row["error"] = checked_error(search, ours_there, scores, tolerance)
        rows.append(row)
    return rows


class _Round:
    """PyTorch's trial attacks on some frames of one clip."""

    def __init__(self, attacker: Attacker, load: Workload, attack: str) -> None:
        clip, self._load = to_torch(load.clips[:1]), load
        known = attacker.shared_gradient(clip, attack)
        attacker.trials(clip, [0] * attacker.batch, "fgsm", None)  # compiles outside the timing
        self.gradient = None if known is None else Runner(finished(partial(attacker.mog, clip)))
        count = min(load.length, max(_SAMPLED_TRIALS, 2 * attacker.batch))
        self.frames = np.arange(count) * load.length // count
        self.halves = [
            Runner(finished(partial(attacker.trials, clip, frames.tolist(), attack, known)))
            for frames in np.split(self.frames, 2)
        ]

    def times(self, rounds: int) -> Row:
        """Adds one trial for the final attack, and leaves out the attacks between rounds."""
        length, halves = self._load.length, [half.median for half in self.halves]
        trials = 1 + sum(length - used for used in range(rounds))
        gradients = rounds * self.gradient.median if self.gradient else 0
        spread = {"median": sum(halves) / 2, "low": min(halves), "high": max(halves)}
        return {
            name: self._load.batch * (trials * 2 * seconds / len(self.frames) + gradients)
            for name, seconds in spread.items()
        }


def dense_pgd(load: Workload, rounds: int) -> list[Row]:
    import foolbox

    network, clips = forms(load.name, load.model)["channels-last"], to_torch(load.clips)
    target = foolbox.PyTorchModel(network, bounds=(0, 1), device=DEVICE)
    pgd = foolbox.attacks.LinfPGD(rel_stepsize=1 / STEPS, steps=STEPS)
    labels = torch.tensor(load.labels, device=DEVICE)
    ours = Runner(lambda: load.attack("dense+pgd", 1).logits)
    theirs = Runner(finished(lambda: pgd(target, clips, labels, epsilons=EPS)[2]), first_call=0)
    times = race({"ours": ours, "torch": theirs}, rounds)
    return [race_row(load, "dense+pgd", times["ours"], times["torch"], "Foolbox, channels-last")]


def bfloat16(load: Workload, rounds: int) -> list[Row]:
    runners = {
        "ours": _our_pass(load, "gradient", load.model),
        "ours, bfloat16": _our_pass(load, "gradient", seeded_model(load.name, dtype="bfloat16")),
        "PyTorch": _torch_pass(load, "gradient", "channels-last"),
        "PyTorch, bfloat16": _torch_pass(load, "gradient", "bfloat16"),
    }
    return [{"load": str(load), **race(runners, rounds)}]
