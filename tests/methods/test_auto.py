"""APGD, auto and fewest_frames, against answers that are known."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sva_jax as sva
from tests import toys
from tests.toys import KEY

MODEL, CLIPS = toys.perceptron(), toys.clips(batch=24, dtype=np.uint8)
LABELS = MODEL(CLIPS).argmax(-1)
GREY = np.full((1, *toys.SHAPE), 0.5, np.float32)


def loss_of(result):
    return sva.log_odds(result.logits, LABELS)


def margin_of(result):
    own = jax.nn.one_hot(LABELS, 5, dtype=bool)
    return jnp.where(own, -np.inf, result.logits).max(-1) - result.logits[own]


@pytest.mark.exhaustive
@pytest.mark.slow
def test_apgd_never_loses_by_more_steps_and_beats_pgd():
    def attack(attack):
        method = sva.Method(sva.TopN(sva.MoG()), attack)
        return toys.attack(MODEL, CLIPS, method, eps=40 / 255, num_frames=1)

    few, many, pgd = map(attack, (sva.APGD(2), sva.APGD(8), sva.PGD(8)))
    assert ((loss_of(many) >= loss_of(few) - 1e-5) | (many.success > few.success)).all()
    assert loss_of(many).mean() > max(loss_of(few).mean(), loss_of(pgd).mean())
    assert (many.gradient_passes == 1 + 8).all()


@pytest.mark.slow
def test_auto_is_the_default_and_spends_by_how_near_a_clip_is():
    result = sva.search_and_attack(MODEL, CLIPS, LABELS, KEY, num_frames=1, eps=6 / 255)
    passes, margins, effort = result.gradient_passes, margin_of(result), sva.Auto().effort
    is_quick, is_far = passes < effort // 2, margins < -1
    assert is_quick.any() and (margins[is_quick] >= sva.Auto().margin - 1e-5).all()
    assert is_far.any() and (passes[is_far] < effort).all()
    assert effort < passes.max() <= 4 * effort + 1

    in_full = toys.attack(MODEL, CLIPS, sva.Auto(margin=None), num_frames=1, eps=6 / 255)
    assert (in_full.gradient_passes >= effort).all()
    assert (in_full.success >= result.success).all()
    assert (loss_of(in_full) >= loss_of(result) - 1e-5).all()


def logits_of_frames(weights, clips):
    """Class 0 leads by 1. Each other class follows the mean of each frame, up to a ceiling."""
    slopes, starts, ceilings = weights
    rises = jnp.minimum((clips.mean(axis=(2, 3, 4)) - 0.5)[..., None] * slopes, ceilings)
    return jnp.pad(starts + rises.sum(axis=1), [(0, 0), (1, 0)], constant_values=1)


def trap(*rows, starts=(0, -4)):
    """From (frame, class, slope, ceiling)."""
    slopes, ceilings = np.zeros((6, 2)), np.ones((6, 2))
    for frame, wrong_class, slope, ceiling in rows:
        slopes[frame, wrong_class - 1], ceilings[frame, wrong_class - 1] = slope, ceiling
    return sva.Classifier(logits_of_frames, (slopes, np.array(starts, float), ceilings))


@pytest.mark.slow
def test_auto_tries_another_frame_when_the_steepest_leads_nowhere():
    model = trap((1, 1, 100, 0.1), (4, 1, 20, 9))
    assert not toys.attack(model, GREY, "mog+apgd", num_frames=1, eps=0.1).success[0]
    result = toys.attack(model, GREY, "auto", num_frames=1, eps=0.1)
    assert result.success[0] and result.frames.tolist() == [[4]]


def test_auto_persists_while_a_far_goal_keeps_coming_nearer():
    def apply_fn(_, clips):
        """Each value of the first frame has a gradient only once all before it have risen."""
        risen = jnp.cumprod((clips[:, 0].reshape(len(clips), -1) - 0.5) / 0.125, axis=1).sum(axis=1)
        return jnp.stack([jnp.full_like(risen, 44.5), risen], axis=1)

    model = toys.vetted(sva.Classifier(apply_fn, ()))
    result = toys.attack(
        model, GREY.repeat(2, 0), "auto", num_frames=1, eps=np.array([0.125, 0.05])
    )
    assert result.success.tolist() == [True, False]  # at the smaller eps, the gains die away
    assert result.gradient_passes[0] > sva.Auto().effort > result.gradient_passes[1]


def test_auto_tries_another_class_when_the_nearest_leads_nowhere():
    model = trap((2, 1, 5, 9), (2, 2, -60, 9))
    assert not toys.attack(model, GREY, "mog+apgd", num_frames=1, eps=0.1).success[0]
    assert toys.attack(model, GREY, "auto", num_frames=1, eps=0.1).logits.argmax() == 2


@pytest.mark.slow
def test_auto_tries_frames_that_are_spread_out_when_the_steepest_are_neighbours():
    rows = [(frame, 1, 100, 0.1) for frame in (0, 1, 2)] + [(3, 1, 20, 0.45), (5, 1, 20, 0.45)]
    model, method = trap(*rows, (4, 1, 30, 0.1)), sva.Auto(overtime=0)
    result = toys.attack(model, GREY, method, num_frames=4, eps=0.1)
    assert result.success[0] and {3, 5} <= set(result.frames[0].tolist())


def test_square_finds_the_frames_that_matter_by_asking_and_counts_its_queries():
    weights = (
        toys.linear().params.reshape(6, -1, 2) * np.float32([0, 1, 0.01, 0, 1, 0])[:, None, None]
    )
    model = toys.opaque(sva.Classifier(toys.linear().apply_fn, weights.reshape(-1, 2)))
    result = toys.attack(model, CLIPS[:6], sva.Square(queries=60), eps=30 / 255)
    assert (np.sort(result.frames) == [1, 4]).all() and not result.gradient_passes.any()
    assert 0 < result.success.sum() < 6 and (result.route == sva.Route.QUERIES).all()
    assert (result.queries[~result.success] == 60).all() and result.queries.min() < 60


@pytest.mark.parametrize("targeted", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_fewest_frames_is_exact_on_a_linear_model(targeted):
    model, clips, eps = toys.linear(), toys.clips(batch=24).clip(0.1, 0.9), 0.04
    logits = np.asarray(model(clips))
    labels = logits.argmax(-1)
    labels[0] = 1 - labels[0]
    gains = eps * np.abs(np.diff(model.params, axis=1)).reshape(6, -1).sum(axis=1)
    reach = [0, *itertools.accumulate(sorted(gains, reverse=True))]
    expected = np.searchsorted(reach, np.diff(logits)[:, 0] * (2 * labels - 1))
    assert {0, 1, 2, 3, 4} <= set(expected)

    targets = 1 - labels if targeted else None
    result = sva.fewest_frames(model, clips, labels, KEY, eps=eps, max_frames=3, targets=targets)
    assert result.num_frames.tolist() == np.minimum(expected, 3).tolist()
    assert (result.success == (expected <= 3)).all()
    assert ((result.adversarial != clips).any(axis=(2, 3, 4)) == result.mask).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sva.Auto(effort=1), "at least 2"),
        (lambda: sva.Auto(margin=0), "positive gap"),
        (lambda: sva.Auto(overtime=-1), "number of efforts"),
        (lambda: sva.Square(queries=0), "at least 1"),
        (lambda: sva.APGD(0), "at least one whole step"),
        (lambda: sva.fewest_frames(MODEL, CLIPS, LABELS, KEY, method="mog+pgd"), "Only .* auto"),
        (lambda: sva.fri_scores(MODEL, CLIPS, LABELS, KEY, method="auto"), "Name an attack"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_apgd_returns_its_best_step_and_not_its_last():
    def apply_fn(_, clips):
        """The loss peaks a little above grey. A step of eps overshoots, and loses."""
        distance = jnp.square(clips - 0.51).mean(axis=(1, 2, 3, 4))
        return jnp.stack([jnp.ones_like(distance), -distance], axis=1)

    model, clips = toys.vetted(sva.Classifier(apply_fn, ())), np.full((1, 2, 2, 2, 3), 0.5, "f")
    result = toys.attack(model, clips, sva.Method(sva.Dense(), sva.APGD(1)), eps=0.2)
    assert result.logits[0, 1] >= result.clean_logits[0, 1]
