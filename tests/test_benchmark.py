"""The benchmark's PyTorch side does the same work as ours. Nothing here is timed."""

import flax.linen as nn
import jax
import numpy as np
import pytest

import sva_jax as sva
from benchmarks.speed.tables import markdown
from benchmarks.speed.workload import Workload, relative_error
from tests import toys


@pytest.mark.exhaustive
@pytest.mark.slow
def test_every_form_in_pytorch_is_our_network(torch):
    from benchmarks.speed import against_torch

    load, forms = Workload("i3d", 5, 23), ["eager", "channels-last"]
    rows = [row for form in forms for row in against_torch.passes(load, 1, {"forward": [form]})]
    assert [row["error"] < 1e-5 for row in rows] == [True, True]
    assert "| i3d, 5 x 23 x 23 | forward |" in markdown({"setting": {}, "cases": {"passes": rows}})


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_round_in_pytorch_gives_our_scores(torch):
    from benchmarks.speed import against_torch

    forms = "channels-last", "eager"
    (row,) = against_torch.searches(Workload("r3d_18", 4, 16), "fgsm", {"fri": 2}, forms, 2)
    assert row["error"] < 1e-4


@pytest.mark.slow
def test_a_sample_of_pytorchs_trials_is_scaled_to_the_whole_search(torch):
    from benchmarks.pytorch.attacks import Attacker
    from benchmarks.speed.against_torch import _Round

    def network(clips):
        return clips.mean((2, 3, 4))

    attacker = Attacker(network, network, torch.zeros(1, dtype=int))
    sample = _Round(attacker, Workload("any", 32, 2), "fgsm")
    sample.gradient.seconds, sample.halves[0].seconds, sample.halves[1].seconds = [100], [4], [12]
    # Each half has 4 trials. Two rounds have 32 and 31, and the final attack counts as one.
    assert sample.times(2) == {"low": 64 + 200, "median": 128 + 200, "high": 192 + 200}


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize("shares", [True, False], ids=["best effort", "as published"])
def test_a_greedy_search_in_pytorch_is_ours(torch, shares):
    from benchmarks.pytorch.forms import to_torch
    from benchmarks.speed.against_torch import _attacker

    load = Workload("r3d_18", 8, 28)
    ours = load.attack("fri-g+fgsm", 2)
    attacker = _attacker(load, "eager", "eager", shares=shares, batch=1 + 3 * shares)
    frames, logits = attacker.greedy_fri(to_torch(load.clips), ours.frames[0].tolist(), "fgsm")
    assert frames == ours.frames[0].tolist()
    assert relative_error(ours.logits, logits.cpu().numpy()) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("shares", [True, False], ids=["best effort", "as published"])
def test_pytorchs_greedy_search_with_pgd_is_ours(torch, shares):
    """In float64. In float32, rounding flips some ReLUs and signs, and each step adds more."""
    from benchmarks.pytorch.attacks import Attacker

    rng, functional = np.random.default_rng(0), torch.nn.functional
    weights = [rng.normal(size=shape) for shape in [(3, 3, 3, 3, 32), (32, 5)]]
    clips, (kernel, head) = rng.random((1, 12, 8, 8, 3)), map(torch.tensor, weights)

    def apply_fn(weights, clips):
        x = nn.Conv(32, (3, 3, 3), use_bias=False).apply({"params": {"kernel": weights[0]}}, clips)
        return nn.max_pool(nn.relu(x), (1, 2, 2), (1, 2, 2)).mean(axis=(1, 2, 3)) @ weights[1]

    def network(clips):
        x = functional.conv3d(clips, kernel.permute(4, 3, 0, 1, 2), padding=1)
        return functional.max_pool3d(x.relu(), (1, 2, 2)).mean((2, 3, 4)) @ head

    method = sva.Method(sva.Greedy(sva.FRI()), sva.PGD(random_start=False))
    with jax.enable_x64():
        model = toys.vetted(sva.Classifier(apply_fn, weights))
        ours = sva.search_and_attack(model, clips, [0], toys.KEY, num_frames=2, method=method)
        ours = jax.device_get(ours)
    attacker = Attacker(network, network, torch.zeros(1, dtype=int), shares, 1 + 3 * shares, False)
    frames, logits = attacker.greedy_fri(torch.tensor(clips).movedim(-1, 1), [0, 1], "pgd")
    assert frames == ours.frames[0].tolist()
    assert relative_error(ours.logits, logits.numpy()) < 1e-9
    assert relative_error(ours.logits, ours.clean_logits) > 1e-4


@pytest.mark.exhaustive
@pytest.mark.slow
def test_training_takes_the_steps_that_pytorch_takes(torch):
    from benchmarks.speed import training

    (row,) = training.step(Workload("r3d_18", 4, 32, batch=4), rounds=2)
    assert row["error"] < 1e-3


@pytest.mark.slow
def test_pytorchs_search_follows_ours_only_in_a_tie(torch):
    from benchmarks.pytorch.attacks import Attacker

    def chosen(weights, preferred):
        def network(clips):
            logit = clips.sum((1, 3, 4)) @ torch.tensor(weights)
            return torch.stack([0 * logit, logit], 1)

        attacker = Attacker(network, network, torch.zeros(1, dtype=int))
        return attacker.greedy_fri(torch.zeros(1, 1, 3, 1, 1), [preferred], "fgsm")[0]

    assert (chosen([1, 2.0001, 2], 2), chosen([1, 2.001, 2], 2)) == ([2], [1])
