"""Bad input raises with its cause. Where it cannot, a status says what went wrong."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sva_jax as sva
from sva_jax.core.verdict import decide
from tests import toys
from tests.toys import KEY

MODEL, CLIPS = toys.perceptron(), toys.clips()
GOOD = {"model": MODEL, "clips": CLIPS, "labels": np.arange(3), "key": KEY, "num_frames": 2}
WITH_NAN = np.where(np.arange(3) == 1, np.nan, CLIPS).astype(np.float32)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"clips": CLIPS[0]}, r"\(B, T, H, W, C\).*clip\[None\]"),
        ({"clips": CLIPS[:0]}, "must have shape"),
        ({"clips": CLIPS * 4 - 2}, r"\[0, 1\].*span -2 to 2"),
        ({"clips": CLIPS * 255}, "span 0 to 255"),
        ({"clips": WITH_NAN}, "without NaN"),
        ({"clips": CLIPS.astype(np.float16)}, "16-bit"),
        ({"clips": jnp.asarray(CLIPS, jnp.bfloat16)}, "16-bit"),
        ({"clips": CLIPS.astype(np.int64)}, "uint8 or float32, not int64"),
        ({"clips": toys.clips(dtype=np.uint8), "eps": 0.5 / 255}, "under one level"),
        ({"eps": -0.1}, "eps is a share"),
        ({"eps": 8}, "such as 2/255"),
        ({"eps": float("nan")}, "eps is a share"),
        ({"eps": "2/255"}, "one number"),
        ({"labels": [0, 1, 5]}, "Labels must be classes from 0 to 4, but span 0 to 5"),
        ({"labels": [0, -1, 2]}, "span -1 to 2"),
        ({"labels": np.eye(5)[:3]}, "one class a clip"),
        ({"targets": [0, 1, 7]}, "Targets must be classes"),
        ({"num_frames": 7}, "from 0 to the clip's 6 frames, but is 7"),
        ({"num_frames": -1}, "from 0 to"),
        ({"num_frames": 2.0}, "Python int"),
        ({"chunk_size": 0}, "chunk_size must be at least 1"),
        ({"method": "mog+adam"}, "Unknown method 'mog.adam'.*fri-g.*pgd"),
        ({"key": 0}, "jax.random.key"),
        ({"key": jax.random.split(KEY, 2)}, "one for each of 3 clips"),
        ({"loss": lambda logits, label: logits}, "one number for one clip"),
        ({"model": MODEL.apply_fn}, "Wrap the model"),
        ({"eps": [0.1, 0.2]}, "one for each of 3 clips"),
        ({"eps": [0.1, 2, 0.1]}, "but is 2"),
        ({"top_k": 5}, "under the model's 5 classes"),
        ({"top_k": 0}, "top_k must be at least 1"),
        ({"pixel_mask": np.ones((6, 4, 4), bool)}, r"\(H, W\) or \(B, T, H, W\)"),
        ({"pixel_mask": np.ones((4, 4))}, "must be boolean"),
        ({"model": toys.wrapped(MODEL, after=lambda x: (x, x))}, "logits of shape"),
        ({"model": toys.linear(classes=1)}, "one logit"),
    ],
)
def test_the_error_names_the_cause(fault, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sva.search_and_attack(**{**GOOD, **fault})


def test_bad_masks_and_parts():
    with pytest.raises(ValueError, match=r"boolean of shape \(B, T\) = \(3, 6\)"):
        sva.attack_frames(MODEL, CLIPS, GOOD["labels"], KEY, np.ones((3, 6), int))
    with pytest.raises(TypeError, match="must be a Score instance"):
        sva.Greedy(sva.FRI)
    with pytest.raises(ValueError, match="at least one whole step"):
        sva.PGD(steps=0)


@pytest.mark.parametrize(
    "names", ["abcde", b"abcde", range(5), [*"abcd", None], {"a": 0}, set("abcde"), 5, []]
)
def test_class_names_are_strings_in_order(names):
    with pytest.raises(ValueError, match=r"^class_names must be a list of strings.*\.$"):
        dataclasses.replace(MODEL, class_names=names)


@pytest.mark.parametrize("names", ["abcd", "abcdef"])
def test_class_names_are_as_many_as_the_logits_wherever_the_model_is_used(names, tmp_path):
    sva.write_clip(tmp_path / "v.mkv", toys.clips(dtype=np.uint8)[0])
    model = dataclasses.replace(toys.reads_videos(MODEL), class_names=np.array(list(names)))
    for use in (
        lambda: model(CLIPS),
        lambda: sva.defend(model, sva.TemporalSmoothing())(CLIPS),
        lambda: sva.mog_scores(model, CLIPS, GOOD["labels"]),
        lambda: sva.attack_video(model, tmp_path / "v.mkv", KEY, num_frames=1),
    ):
        with pytest.raises(ValueError, match=f"gives 5 logits, but has {len(names)} class_names"):
            use()


@pytest.mark.parametrize("method", [sva.PGD, sva.L21])
def test_steps_must_cover_a_fair_part_of_eps(method):
    for steps, size in [(4, 2 / 255), (40, 2 / 255), (7, 8 / 255), (2, 0.1), (4, 0), (4, np.inf)]:
        with pytest.raises(ValueError, match="a share of eps"):
            method(steps=steps, step_size=size)
    for steps, size in [(1, 0.25), (1, 2.5), (3, 0.1), (100, 0.01), (500, np.float32(0.002))]:
        assert method(steps=steps, step_size=size).steps == steps


def test_known_values_raise_even_inside_jit():
    with pytest.raises(ValueError, match="Labels must be"):
        jax.jit(lambda x: sva.search_and_attack(**{**GOOD, "clips": x, "labels": [0, 1, 9]}))(CLIPS)


@jax.jit
def _traced(model, clips, labels, eps):
    return sva.search_and_attack(toys.vetted(model), clips, labels, KEY, num_frames=2, eps=eps)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "clips", "labels", "eps", "invalid"),
    [
        (MODEL, CLIPS, [0, 5, -1], 0.1, [False, True, True]),
        (MODEL, CLIPS * np.float32([1, 255, 1]).reshape(3, 1, 1, 1, 1), [0, 1, 2], 0.1, [0, 1, 0]),
        (MODEL, WITH_NAN, [0, 1, 2], 0.1, [True] * 3),
        (MODEL, CLIPS, [0, 1, 2], -0.1, [True] * 3),
        (MODEL, toys.clips(dtype=np.uint8), [0, 1, 2], 0.001, [True] * 3),
        (MODEL, CLIPS, [0, 1, 2], np.array([0.1, 2, 0.1]), [False, True, False]),
    ],
)
def test_traced_faults_return_the_input_with_a_status(model, clips, labels, eps, invalid):
    result, invalid = _traced(model, clips, np.array(labels), eps), np.array(invalid, bool)
    assert (result.status == invalid * sva.Status.INVALID_INPUT).all()
    assert np.asarray(result.adversarial)[invalid].tobytes() == clips[invalid].tobytes()
    assert (result.mask.any(axis=1) == ~invalid).all()
    assert not result.success[invalid].any()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mog+pgd", "fri-g+pgd", "uniform+fgsm"])
def test_rounding_that_the_program_does_not_show_is_reported(method):
    model = toys.opaque(toys.wrapped(MODEL, before=lambda clips: jnp.round(clips * 16) / 16))
    assert (toys.attack(model, CLIPS, method).status == sva.Status.ZERO_GRADIENT).all()


@pytest.mark.slow
def test_one_frame_without_a_gradient_is_normal():
    model = toys.wrapped(MODEL, before=lambda clips: clips.at[:, 0].set(0))
    assert not toys.attack(model, CLIPS, "uniform+pgd", num_frames=1).status.any()


@pytest.mark.parametrize(
    "method",
    ["mog+pgd", "fri+fgsm", pytest.param(sva.Auto(queries=20), marks=pytest.mark.slow)],
    ids=str,
)
def test_a_nan_in_the_gradient_does_not_spread(method):
    def root_of_zero(clips):
        return clips.at[:, :, 0, 0, 0].set(jnp.sqrt(clips[:, :, 0, 0, 0] * 0))

    result = toys.attack(toys.wrapped(MODEL, before=root_of_zero), CLIPS, method)
    is_by_gradient = result.route == sva.Route.GRADIENT
    assert (result.status == sva.Status.NON_FINITE)[is_by_gradient | ~result.success].all()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
    labels = result.clean_logits.argmax(-1)
    assert (sva.log_odds(result.logits, labels) > sva.log_odds(result.clean_logits, labels)).all()


def test_nan_logits_are_no_success():
    model = toys.wrapped(MODEL, after=lambda logits: logits * jnp.nan)
    result = sva.search_and_attack(**{**GOOD, "model": model})
    assert (result.status == sva.Status.NON_FINITE).all()
    assert not result.success.any()
    assert np.isfinite(result.adversarial).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("logits", [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]], ids=["right", "wrong"])
def test_a_logit_that_is_not_finite_is_neither_success_nor_survival(value, logits):
    sound, broken = np.array(logits), np.array([*logits[:2], value])
    for pair in [(sound, broken), (broken, sound)]:
        for status in (sva.Status.OK, sva.Status.ZERO_GRADIENT):
            verdict = decide(*pair, 0, None, status)
            assert (verdict.success, verdict.status) == (False, sva.Status.NON_FINITE)


def test_infinity_on_the_clean_clip_alone_is_flagged():
    def overflows_on_grey(weights, clips):
        is_grey = (clips == 0.5).all(axis=(1, 2, 3, 4))[:, None]
        return MODEL.apply_fn(weights, clips) + jnp.where(is_grey, jnp.inf, 0)

    model, clips = sva.Classifier(overflows_on_grey, MODEL.params), CLIPS.copy()
    clips[0] = 0.5
    result = toys.attack(model, clips, "uniform+pgd", eps=0.5)
    assert result.status.tolist() == [sva.Status.NON_FINITE, 0, 0]
    assert result.success.tolist() == [False, True, True]
