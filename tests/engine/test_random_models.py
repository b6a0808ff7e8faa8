"""A random model is judged as it is deployed, and luck passes for neither success nor failure."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sva_jax as sva
from tests import toys
from tests.toys import KEY


def _coin(_, clips, key):
    """Wrong as often as its first pixel says, and then by so far that a mean would mislead."""
    is_wrong = jax.random.uniform(key) < clips[:, 0, 0, 0, 0]
    return jnp.stack([jnp.zeros(len(clips)), jnp.where(is_wrong, 100.0, -1.0)], axis=1)


@pytest.mark.slow
def test_the_verdict_is_the_majoritys_and_a_tie_is_flagged():
    shares = np.repeat(np.float32([0.05, 0.3, 0.5, 0.7, 0.95]), 40)
    clips, labels = (
        np.broadcast_to(shares.reshape(-1, 1, 1, 1, 1), (200, 2, 2, 2, 3)),
        np.zeros(200, int),
    )
    model = sva.Classifier(_coin, (), random=True)
    options = {"num_frames": 1, "eps": 1e-3, "method": sva.Method(sva.Uniform(), Brighten())}
    result = sva.search_and_attack(model, clips, labels, KEY, **options)
    success, status = result.success.reshape(5, -1), result.status.reshape(5, -1)
    assert not success[:2].any() and success[3:].all() and not status[np.r_[0, 1, 3, 4]].any()
    assert (status[2] == sva.Status.UNDECIDED).sum() >= 38 and success[2].sum() <= 1
    assert (result.logits.argmax(-1) == result.success)[result.status == 0].all()
    assert model.judge(clips[40::80], KEY, labels[:2]).argmax(-1).tolist() == [0, 1]


class Brighten(sva.Attack):
    def __call__(self, region, key):
        return region.clean + region.eps, sva.Usage()


def test_with_nothing_changed_nothing_is_fooled():
    model, clips = sva.defend(toys.linear(), sva.GaussianNoise(0.3)), toys.clips(batch=64)
    labels = model(clips, jax.random.key(7)).argmax(-1)
    result = sva.search_and_attack(model, clips, labels, KEY, num_frames=0)
    is_mostly_wrong = result.logits.argmax(-1) != labels
    assert is_mostly_wrong.any() and not result.success.any()
    assert (result.status[is_mostly_wrong] == sva.Status.UNDECIDED).all()


@pytest.mark.exhaustive
@pytest.mark.slow
def test_no_lucky_draw_ends_the_search_for_the_fewest_frames():
    bare, clips = toys.linear(), toys.clips(batch=32).clip(0.3, 0.7)
    model, labels = sva.defend(bare, sva.GaussianNoise(0.1)), bare(clips).argmax(-1)
    result = sva.fewest_frames(model, clips, labels, KEY, eps=0.06)
    draws = [model(result.adversarial, jax.random.key(n)).argmax(-1) != labels for n in range(200)]
    assert result.success.all() and (np.mean(draws, axis=0) > 0.5).all()
