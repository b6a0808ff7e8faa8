"""Defences, and attacks that see through them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sva_jax as sva
from tests import toys
from tests.toys import KEY

MODEL, CLIPS = toys.perceptron(), toys.clips(batch=32)
LABELS = MODEL(CLIPS).argmax(-1)


def test_the_examples_do_what_they_say():
    clip = CLIPS[0]
    smooth = sva.TemporalSmoothing(3)(clip)
    np.testing.assert_allclose(smooth[2], clip[1:4].mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(smooth[0], clip[[0, 0, 1]].mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(np.unique(sva.BitDepth(2)(clip)), np.arange(4) / 3, atol=1e-6)
    assert np.abs(sva.BitDepth(2)(clip) - clip).max() <= 1 / 6 + 1e-6
    noisy = sva.GaussianNoise(0.05)(jnp.full((8, 16, 16, 3), 0.5), KEY)
    assert noisy.std() == pytest.approx(0.05, rel=0.05)


def round_in_numpy(clip):
    def work(clip):
        return np.round(np.asarray(clip) * 15) / 15

    return jax.pure_callback(work, jax.typeof(clip), clip, vmap_method="expand_dims")


@pytest.mark.parametrize("defence", [sva.BitDepth(4), round_in_numpy])
def test_the_gradient_passes_straight_through_a_defence_that_has_none(defence):
    defended, seen = sva.defend(MODEL, defence), sva.BitDepth(4)(CLIPS)
    np.testing.assert_allclose(defended(CLIPS), MODEL(seen), atol=1e-5)
    scores = sva.mog_scores(defended, CLIPS, LABELS)
    np.testing.assert_allclose(scores, sva.mog_scores(MODEL, seen, LABELS), rtol=1e-3)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_the_adaptive_attack_beats_the_unaware_one():
    defended = sva.defend(MODEL, lambda clip: clip[::-1])
    labels, options = defended(CLIPS).argmax(-1), {"num_frames": 2, "eps": 0.05}
    unaware = sva.search_and_attack(MODEL, CLIPS, labels, KEY, **options)
    adaptive = sva.search_and_attack(defended, CLIPS, labels, KEY, **options)
    assert (adaptive.success == (MODEL(adaptive.adversarial[:, ::-1]).argmax(-1) != labels)).all()
    assert adaptive.success.sum() > 2 * (defended(unaware.adversarial).argmax(-1) != labels).sum()


@pytest.mark.slow
def test_a_random_defence_is_averaged_and_judged_on_keys_that_no_step_has_seen():
    drawn = []

    def noted_noise(clip, key):
        is_verdict = jax.config.jax_default_matmul_precision == "highest"
        note = lambda data: drawn.append((is_verdict, tuple(data.tolist())))  # noqa: E731
        jax.debug.callback(note, jax.random.key_data(key))
        return sva.GaussianNoise(0.1)(clip, key)

    defended = sva.defend(MODEL, noted_noise, random=True, samples=3, differentiable=True)
    options = {"num_frames": 2, "eps": 0.2, "method": "mog+pgd"}
    assert sva.search_and_attack(defended, CLIPS[:1], LABELS[:1], KEY, **options).success.all()
    jax.effects_barrier()
    verdicts, steps = ({key for kind, key in drawn if kind == wanted} for wanted in (True, False))
    assert len(verdicts) >= 13 and (len(steps), verdicts & steps) == (3 * 5, set())

    def spread(samples):
        model = sva.defend(MODEL, sva.GaussianNoise(0.1), samples=samples)
        first, second = (sva.mog_scores(model, CLIPS, LABELS, jax.random.key(n)) for n in (1, 2))
        return np.std(first - second)

    assert spread(64) < spread(1) / 3


def test_bad_defences():
    with pytest.raises(ValueError, match="keeps the shape"):
        sva.defend(MODEL, lambda clip: clip[:2])
    for make in (
        lambda: sva.BitDepth(0),
        lambda: sva.GaussianNoise(8),
        lambda: sva.TemporalSmoothing(0),
    ):
        with pytest.raises(ValueError, match=r"bits|share|frames"):
            make()


@pytest.mark.slow
def test_l21_gathers_its_change_in_the_frames_that_it_keeps():
    def share_kept(penalty):
        result = toys.attack(toys.linear(), CLIPS, sva.L21(penalty=penalty), num_frames=2)
        assert (result.gradient_passes == 40).all()
        return np.mean((result.scores * result.mask).sum(1) / result.scores.sum(1)), result

    (sparse, result), (dense, _) = share_kept(1.0), share_kept(0.0)
    assert dense == pytest.approx(2 / 6, abs=0.02) and sparse > dense + 0.1
    assert np.abs(result.adversarial - CLIPS)[result.mask].mean() > 0.8 * 8 / 255
    labels = result.clean_logits.argmax(-1)
    assert (sva.log_odds(result.logits, labels) > sva.log_odds(result.clean_logits, labels)).all()


@pytest.mark.slow
def test_h264_is_the_real_encoder_with_a_blurred_gradient():
    model, clip = toys.wide(), np.random.default_rng(0).integers(96, 160, toys.WIDE_SHAPE, np.uint8)
    defended, seen = sva.defend(model, sva.H264(30)), sva.compress(clip, 30)
    np.testing.assert_allclose(defended(clip[None]), model(seen[None]), atol=1e-5)

    def gradient(model, clip):
        return jax.grad(lambda x: model.forward(x)[0])(np.float32(clip / 255))

    blurred = sva.H264().smooth(gradient(model, seen))
    inside = np.s_[:, 2:-2, 2:-2]
    np.testing.assert_allclose(gradient(defended, clip)[inside], blurred[inside], atol=1e-5)
