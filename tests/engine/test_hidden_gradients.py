"""A model that only seems robust is fooled or flagged, and an honest one pays next to nothing."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sva_jax as sva
from benchmarks.gauntlet import disguises
from benchmarks.gauntlet.contest import contest
from tests import toys
from tests.toys import KEY

MODEL = toys.wide()
CLIPS = np.random.default_rng(0).integers(64, 192, (8, *toys.WIDE_SHAPE), np.uint8)
LABELS = np.asarray(MODEL(CLIPS).argmax(-1))
BUDGET = {"num_frames": 2, "eps": 8 / 255}
QUICK = ["rounding that keeps the mean"]
SLOW = [
    "stop_gradient with a leak",
    "JPEG by callback",
    "NaN gradient",
    "bfloat16 softmax",
    "label only",
]


@pytest.mark.parametrize("name", [*QUICK, *map(toys.slow, SLOW)])
def test_the_default_does_as_well_as_the_attack_made_by_hand(name):
    found = contest(disguises.DISGUISES[name](MODEL), CLIPS, LABELS, **BUDGET)
    assert found.default.success.sum() >= found.by_hand.success.sum() >= 5
    assert (found.default.route == sva.Route.TWIN).any()


@pytest.mark.parametrize(
    "change",
    [
        disguises.with_its_mean,
        pytest.param(disguises.int8, marks=pytest.mark.slow),
        pytest.param(lambda x: x + jnp.sin(9000 * x) / 500, marks=pytest.mark.slow, id="ripple"),
    ],
)
def test_the_papers_method_flags_what_no_program_shows(change):
    model = toys.opaque(toys.wrapped(MODEL, before=change))
    result = toys.attack(model, CLIPS, "mog+pgd", num_frames=1, eps=4 / 255)
    assert (~result.success).sum() >= 4
    assert (result.status[~result.success] == sva.Status.HIDDEN_GRADIENT).all()


@pytest.mark.slow
def test_one_steep_pixel_does_not_pass_for_a_gradient():
    clips = CLIPS.copy()
    clips[:, 0, 0, 0, 0] = 230  # int8's scale, and so its whole gradient, comes from this one
    model = toys.opaque(toys.wrapped(MODEL, before=disguises.int8))
    result = toys.attack(model, clips, "mog+pgd", num_frames=1, eps=4 / 255)
    assert (~result.success).sum() >= 4
    assert (result.status[~result.success] == sva.Status.HIDDEN_GRADIENT).all()


@pytest.mark.slow
def test_a_rule_that_is_half_right_is_overruled():
    half_right = jax.custom_vjp(lambda x: x)
    half_right.defvjp(lambda x: (x, None), lambda _, slope: (slope + slope[..., ::-1],))
    models = toys.wrapped(MODEL, before=half_right), MODEL
    misled, honest = (toys.attack(model, CLIPS, "mog+fgsm") for model in models)
    np.testing.assert_array_equal(misled.adversarial, honest.adversarial)


@pytest.mark.slow
def test_auto_ends_with_queries_and_calls_none_of_their_survivors_robust():
    model = toys.opaque(toys.wrapped(MODEL, before=disguises.with_its_mean))
    eps = np.repeat([40 / 255, 1 / 255], 4)
    result = toys.attack(model, CLIPS, sva.Auto(effort=4, queries=100), eps=eps)
    by_queries = result.success & (result.route == sva.Route.QUERIES)
    assert by_queries[:4].any() and not result.success[4:].all()
    assert (result.status == ~result.success * sva.Status.HIDDEN_GRADIENT).all()
    assert (result.queries[~result.success] == 100).all() and (result.queries[by_queries] > 0).all()
    np.testing.assert_allclose(result.logits[:1], model(result.adversarial[:1]), atol=1e-4)


@pytest.mark.slow
def test_an_honest_model_is_audited_but_neither_flagged_nor_sent_on():
    checked, unchecked = (
        toys.attack(model, np.float32(CLIPS / 255), "auto", num_frames=1, eps=0.1 / 255)
        for model in (MODEL, toys.vetted(MODEL))
    )
    assert (checked.forward_passes > 0).any() and not unchecked.forward_passes.any()
    assert not (checked.status.any() or checked.route.any() or checked.queries.any())
    np.testing.assert_array_equal(checked.adversarial, unchecked.adversarial)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_escalation_is_the_same_inside_a_users_jit():
    model = disguises.DISGUISES["stop_gradient with a leak"](MODEL).model

    def attack(model, clips):
        return sva.search_and_attack(model, clips, LABELS, KEY, **BUDGET)

    chex.assert_trees_all_close(jax.jit(attack)(model, CLIPS), attack(model, CLIPS), atol=1e-3)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_hidden_gradient_does_not_inflate_the_fewest_frames():
    model = disguises.DISGUISES["stop_gradient with a leak"](MODEL).model
    hidden, plain = (sva.fewest_frames(m, CLIPS, LABELS, KEY, eps=8 / 255) for m in (model, MODEL))
    assert hidden.success.all() and (hidden.num_frames <= plain.num_frames).all()
