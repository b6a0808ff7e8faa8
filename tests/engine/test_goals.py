"""Top-k, an eps for each clip, and a mask of pixels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.core.goal import Goal
from sva_jax.core.losses import as_logits
from sva_jax.core.verdict import decide
from tests import toys
from tests.toys import KEY


@given(st.permutations(range(6)), st.sampled_from([1, 3]), st.booleans())
def test_the_margin_and_the_verdict_agree_with_the_rank(order, top_k, is_targeted):
    logits, target = jnp.float32(order), jnp.int32(1) if is_targeted else None
    expected = order[1] >= 6 - top_k if is_targeted else order[0] < 6 - top_k
    assert decide(logits, logits, 0, target, top_k=top_k).success == expected
    assert (Goal(jnp.int32(0), target, top_k=top_k).margin(logits) > 0) == expected


@pytest.mark.slow
def test_pursuing_top_k_beats_spending_everything_on_top_1_and_stops_early():
    model, clips = toys.linear(classes=12), toys.clips(batch=24, dtype=np.uint8)
    options = {"num_frames": 2, "eps": 40 / 255}
    ours = toys.attack(model, clips, "auto", top_k=5, **options)
    top_1 = toys.attack(model, clips, sva.Auto(margin=None), **options)

    def has_left(result):
        own = np.take_along_axis(result.logits, result.clean_logits.argmax(-1)[:, None], 1)
        return (result.logits > own).sum(axis=1) >= 5

    assert (ours.success == has_left(ours)).all() and ours.success.sum() > has_left(top_1).sum()
    assert np.median(ours.gradient_passes[ours.success]) < 10


@pytest.mark.parametrize(
    "method", ["mog+pgd", pytest.param("auto", marks=pytest.mark.slow), "square"]
)
def test_each_clip_keeps_to_its_own_eps_and_to_the_mask(method):
    clips, levels = toys.clips(dtype=np.uint8), np.array([0, 3, 9])
    mask = np.random.default_rng(0).random((3, 6, 4, 4)) < 0.5
    result = toys.attack(toys.linear(), clips, method, eps=levels / 255, pixel_mask=mask)
    change = np.abs(result.adversarial.astype(int) - clips).max(axis=-1)
    assert change.max(axis=(1, 2, 3)).tolist() == levels.tolist() and not change[~mask].any()


def test_scores_count_only_the_pixels_that_may_change():
    model, mask = toys.linear(), np.eye(4, dtype=bool)
    scores = sva.mog_scores(model, toys.clips(), np.zeros(3, int), KEY, pixel_mask=mask)
    slopes = np.abs(np.diff(model.params, axis=1)).reshape(toys.SHAPE)
    np.testing.assert_allclose(scores[0], slopes[:, mask].sum(axis=(1, 2)), rtol=1e-5)


@pytest.mark.parametrize(
    "head", [jax.nn.softmax, lambda z: 100 * jax.nn.softmax(z), jax.nn.sigmoid, lambda z: z]
)
def test_probabilities_from_a_model_that_shows_no_program_become_logits_again(head):
    logits = jnp.float32([4.1, -3.3, 0.7, -20.2, 2.9])
    opened = as_logits(head(logits))
    np.testing.assert_allclose(opened - opened[0], logits - logits[0], atol=1e-3)
