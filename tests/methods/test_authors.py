"""The answers of the paper authors' own code."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import sva_jax as sva
from tests.toys import KEY, slow

DATA = Path(__file__).parents[1] / "data"
CASE = dict(np.load(DATA / "authors_case.npz"))
ANSWERS = json.loads((DATA / "authors_answers.json").read_text())
QUICK = ["mog+pgd", "mog-g+fgsm", "fri-s+fgsm"]


def network(weights, clips):
    def conv(x, kernel, strides):
        layout = ("NTHWC", "THWIO", "NTHWC")
        return lax.conv_general_dilated(x, kernel, strides, [(1, 1)] * 3, dimension_numbers=layout)

    hidden = jnp.tanh(conv(clips - 0.5, weights["w1"], (1, 2, 2)))
    hidden = jnp.tanh(conv(hidden, weights["w2"], (2, 2, 2)))
    return hidden.reshape(len(clips), -1) @ weights["w3"]


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        *(slow(name, sva.log_odds) for name in ANSWERS["methods"] if name not in QUICK),
        *((name, sva.log_odds) for name in QUICK),
        slow("fri-g+pgd", sva.cross_entropy),
    ],
)
def test_frames_and_losses_are_the_authors(name, loss):
    method = sva.as_method(name)
    if name.endswith("pgd"):
        method = sva.Method(method.search, sva.PGD(random_start=False))
    result = sva.search_and_attack(
        sva.Classifier(network, {name: CASE[name] for name in ("w1", "w2", "w3")}),
        CASE["clips"].astype(np.float32) / 255,
        CASE["labels"],
        KEY,
        method=method,
        num_frames=ANSWERS["num_frames"],
        eps=ANSWERS["eps_levels"] / 255,
        loss=loss,
    )
    expected = ANSWERS["methods"][name]
    assert np.sort(result.frames).tolist() == expected["frames"]
    losses = sva.cross_entropy(result.logits, CASE["labels"])
    np.testing.assert_allclose(losses, expected["cross_entropy"], atol=1e-3)
