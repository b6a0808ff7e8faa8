"""Each score, search and attack against its definition."""

import itertools
import json
import pickle
from dataclasses import dataclass

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.methods.names import METHODS
from tests import toys
from tests.toys import KEY

MODEL, CLIPS = toys.perceptron(), toys.clips()
LABELS = MODEL(CLIPS).argmax(-1)
EPS = 8 / 255


def test_mog_with_fgsm_is_optimal_on_a_linear_model():
    model, clips = toys.linear(), toys.clips(batch=1).clip(0.1, 0.9)
    label = model(clips).argmax(-1)
    masks = np.array([np.isin(range(6), pair) for pair in itertools.combinations(range(6), 2)])
    every_pair = sva.attack_frames(
        model, clips.repeat(15, 0), label.repeat(15), KEY, masks, eps=EPS, method="fgsm"
    )
    losses = sva.log_odds(every_pair.logits, label.repeat(15))
    result = toys.attack(model, clips, "mog+fgsm")
    assert (result.mask[0] == masks[losses.argmax()]).all()

    sensitivity = np.abs(np.diff(model.params, axis=1)).reshape(6, -1).sum(axis=1)
    np.testing.assert_allclose(result.scores[0], sensitivity, rtol=1e-5)
    gain = sva.log_odds(result.logits, label) - sva.log_odds(result.clean_logits, label)
    np.testing.assert_allclose(gain, EPS * np.sort(sensitivity)[-2:].sum(), rtol=1e-4)


def test_fri_is_the_loss_after_attacking_the_frame_alone():
    attack, clips = sva.PGD(random_start=False), toys.clips(dtype=np.uint8)
    scores = sva.fri_scores(MODEL, clips, LABELS, KEY, eps=3 / 255, method=attack)
    for frame, mask in enumerate(np.eye(6, dtype=bool)):
        masks = np.tile(mask, (3, 1))
        alone = sva.attack_frames(MODEL, clips, LABELS, KEY, masks, eps=3 / 255, method=attack)
        np.testing.assert_allclose(scores[:, frame], sva.log_odds(alone.logits, LABELS), atol=1e-4)


def test_a_probe_replaces_the_methods_attack_in_scoring_only():
    method = sva.Method(sva.TopN(sva.FRI(probe=sva.FGSM())), sva.PGD())
    result = toys.attack(MODEL, CLIPS, method)
    np.testing.assert_allclose(
        result.scores, toys.attack(MODEL, CLIPS, "fri+fgsm").scores, atol=1e-5
    )
    assert (result.gradient_passes == 1 + 4).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mog+pgd", "fri-g+pgd"])
def test_the_stages_compose_to_the_whole(method):
    whole = toys.attack(MODEL, CLIPS, method)
    chosen = sva.search_frames(MODEL, CLIPS, LABELS, KEY, num_frames=2, eps=EPS, method=method)
    attacked = sva.attack_frames(MODEL, CLIPS, LABELS, KEY, chosen.mask, eps=EPS, method=method)
    assert (chosen.frames == whole.frames).all()
    assert (attacked.frames[:, :2] == np.sort(whole.frames)).all()
    assert (attacked.frames[:, 2:] == -1).all()
    np.testing.assert_allclose(attacked.adversarial, whole.adversarial, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "forward", "gradient"),
    [
        ("mog+pgd", 0, 1 + 4),
        ("mog-s+fgsm", 0, 1),
        ("mog-g+pgd", 0, 2 + 4 + 4),
        ("fri+fgsm", 6, 1),
        ("fri-s+pgd", 6, 6 * 4 + 4),
        ("fri-g+fgsm", 6 + 5, 2),
        ("fri-g+pgd", 6 + 5, (6 + 5) * 4 + 4 + 4),
        ("uniform+pgd", 0, 4),
        (sva.Method(sva.TopN(sva.FRI()), sva.PGD(random_start=False)), 6, 1 + 6 * 3 + 3),
    ],
)
def test_passes_are_counted_and_shared(method, forward, gradient):
    result = toys.attack(MODEL, CLIPS, method)
    assert result.forward_passes.tolist() == [forward] * 3
    assert result.gradient_passes.tolist() == [gradient] * 3


@pytest.mark.slow
@given(st.lists(st.integers(0, 3), min_size=1, max_size=12), st.data())
def test_sections_cover_every_frame_and_ties_go_to_the_earlier(values, data):
    length, count = len(values), data.draw(st.integers(1, len(values)))
    sections = [range(i * length // count, (i + 1) * length // count) for i in range(count)]
    scores = jnp.array(values, float)
    expected = [max(section, key=values.__getitem__) for section in sections]
    assert sva.Section(sva.MoG()).pick(scores, count).tolist() == expected
    best_first = sorted(range(length), key=lambda frame: -values[frame])
    assert sva.TopN(sva.MoG()).pick(scores, count).tolist() == best_first[:count]


def test_greedy_takes_every_frame_once_when_all_scores_tie():
    model = jax.tree.map(jnp.zeros_like, MODEL)
    assert (toys.attack(model, CLIPS, "fri-g+fgsm", num_frames=6).frames == np.arange(6)).all()


def test_baselines():
    assert toys.attack(MODEL, CLIPS, "uniform+fgsm", num_frames=4).frames[0].tolist() == [
        0,
        1,
        3,
        4,
    ]
    many = toys.attack(MODEL, toys.clips(batch=600), "random+fgsm")
    assert not many.scores.any()
    np.testing.assert_allclose(many.mask.mean(axis=0), 2 / 6, atol=0.06)


def test_pgd_starts_uniformly_in_the_box():
    model, grey = jax.tree.map(jnp.zeros_like, MODEL), np.full_like(CLIPS, 0.5)
    noise = (toys.attack(model, grey, "dense+pgd").adversarial - grey) / EPS
    np.testing.assert_allclose(np.quantile(noise, [0, 0.25, 0.5, 1]), [-1, -0.5, 0, 1], atol=0.1)
    assert len(np.unique(noise[:, :, 0, 0, 0])) == 3 * 6


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mog+pgd", "fri-g+fgsm", "auto"])
def test_a_targeted_attack_succeeds_only_at_the_target(method):
    targets = jnp.argsort(MODEL(CLIPS))[:, -3]
    strong = toys.attack(MODEL, CLIPS, method, targets=targets, eps=0.12, num_frames=5)
    assert (sva.log_odds(strong.logits, targets) < sva.log_odds(strong.clean_logits, targets)).all()
    assert strong.success.any()
    assert (strong.success == (strong.logits.argmax(-1) == targets)).all()
    wrong_labels = sva.search_and_attack(
        MODEL, CLIPS, (LABELS + 1) % 5, KEY, num_frames=5, eps=0, method=method, targets=targets
    )
    assert not wrong_labels.success.any()


@given(st.lists(st.floats(-8, 8, width=32), min_size=4, max_size=4), st.integers(0, 3))
def test_cross_entropy_is_the_softplus_of_the_log_odds(logits, label):
    odds, entropy = (loss(jnp.array(logits), label) for loss in (sva.log_odds, sva.cross_entropy))
    np.testing.assert_allclose(jax.nn.softplus(odds), entropy, atol=1e-5)


def test_logits_scaled_by_1000_are_still_attacked():
    model = toys.wrapped(toys.linear(), after=lambda logits: 1000 * logits)
    assert toys.attack(model, CLIPS, "mog+fgsm", eps=0.3).success.all()
    saturated = toys.attack(model, CLIPS, "mog+fgsm", eps=0.3, loss=sva.cross_entropy)
    assert (saturated.status == sva.Status.ZERO_GRADIENT).all()


def test_a_random_model_gets_fresh_keys():
    def noisy(params, clips, key):
        return MODEL.apply_fn(params, clips + 0.01 * jax.random.normal(key, clips.shape))

    model = sva.Classifier(noisy, MODEL.params, random=True)
    first, again, other = (toys.attack(model, CLIPS, key=jax.random.key(s)) for s in (1, 1, 2))
    chex.assert_trees_all_equal(first, again)
    assert (first.scores != other.scores).all()
    with pytest.raises(ValueError, match="needs a key"):
        sva.mog_scores(model, CLIPS, LABELS)


@dataclass(frozen=True)
class Brightness(sva.Score):
    def __call__(self, problem, attack, wanted, key):
        return problem.clip.mean(axis=(1, 2, 3)), sva.Usage()


@dataclass(frozen=True)
class Whiten(sva.Attack):
    amount: float = 1.0

    def __call__(self, region, key):
        return region.clean + self.amount, sva.Usage()


@dataclass(frozen=True)
class Last(sva.Search):
    def __call__(self, problem, attack, count, key):
        return sva.Choice(problem.length - 1 - jnp.arange(count))


def test_users_parts_compose_with_ours_and_cannot_break_the_bounds():
    result = toys.attack(MODEL, CLIPS, sva.Method(sva.Greedy(Brightness()), Whiten()))
    assert (result.frames == np.argsort(-CLIPS.mean(axis=(2, 3, 4)))[:, :2]).all()
    mask = np.asarray(result.mask)
    np.testing.assert_allclose(result.adversarial[mask], (CLIPS[mask] + EPS).clip(0, 1), atol=1e-6)
    assert toys.attack(MODEL, CLIPS, sva.Method(Last(), sva.FGSM())).frames[0].tolist() == [5, 4]


@pytest.mark.parametrize("method", [*METHODS.values(), sva.Method(Last(), Whiten(0.5))], ids=repr)
def test_methods_compare_and_serialise(method):
    assert sva.Method.from_dict(json.loads(json.dumps(method.to_dict()))) == method
    assert pickle.loads(pickle.dumps(method)) == method
    assert list(METHODS.values()).count(method) <= 1


def test_names_in_any_case():
    assert sva.as_method(" FRI-G + pgd") == sva.Method(sva.Greedy(sva.FRI()), sva.PGD())
    assert repr(sva.as_method("MoG+FGSM")) == "Method(search=TopN(score=MoG()), attack=FGSM())"
