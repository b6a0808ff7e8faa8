"""Only the judge ends a search, however the attack's own passes flatter it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.engine.api import attack_soon
from sva_jax.engine.classifier import Traits
from tests import toys
from tests.toys import KEY

GREY, LABELS = np.full((1, *toys.SHAPE), 0.5, np.float32), np.zeros(1, int)


@dataclass(frozen=True)
class Hill:
    """Class 0 leads by `lead`. Class 1 gains up to 1 from each frame, at a brightness of 0.5625."""

    is_twin: bool = False

    def __call__(self, params, clips):
        lead, flattery = params
        gains = 1 - jnp.abs(clips.mean(axis=(2, 3, 4)) - 0.5625) * 16
        rival = gains.sum(axis=1) + self.is_twin * flattery
        return jnp.stack([jnp.full_like(rival, lead), rival], axis=1)

    @property
    def traits(self):
        return Traits(twin=Hill(is_twin=True))


def hill(lead, flattery):
    return sva.Classifier(Hill(), (jnp.float32(lead), jnp.float32(flattery)))


@pytest.mark.slow
def test_auto_goes_on_until_the_judge_agrees():
    def attack(lead, flattery):
        return sva.search_and_attack(hill(lead, flattery), GREY, LABELS, KEY, num_frames=1, eps=0.1)

    # The twin is honest; fooled by the first step; fooled before it; and the judge is never fooled.
    result = jax.vmap(attack)(jnp.array([0.6, 0.6, 0.6, 1.5]), jnp.array([0, 0.5, 10, 10]))
    honest, *passes = result.gradient_passes.ravel().tolist()
    assert 2 < honest < 10 and passes[:2] == [honest, honest] and passes[2] > 15
    assert result.success.ravel().tolist() == [True, True, True, False]
    np.testing.assert_allclose(result.logits[..., 1], 1, atol=1e-4)
    np.testing.assert_allclose(result.clean_logits[..., 1], 0, atol=1e-4)


@pytest.mark.slow
@given(fewest=st.integers(0, 7), flattery=st.floats(-10, 10))
@example(fewest=0, flattery=-10)
@example(fewest=3, flattery=10)
def test_the_fewest_frames_are_the_judges(fewest, flattery):
    result = sva.fewest_frames(hill(fewest - 0.4, flattery), GREY, LABELS, KEY, eps=0.1)
    assert (result.num_frames == min(fewest, 6)).all() and (result.success == (fewest <= 6)).all()
    assert ((result.adversarial != GREY).any(axis=(2, 3, 4)) <= result.mask).all()


def test_a_defence_keeps_the_twin_out_of_the_verdict_and_in_the_attack():
    model = sva.defend(hill(1.5, 10), sva.TemporalSmoothing(1))
    twin = sva.Classifier(model.traits.twin, model.params)
    assert (model(GREY).argmax(-1) == 0).all() and (twin(GREY).argmax(-1) == 1).all()


@dataclass(frozen=True)
class Restart(sva.Strategy):
    def __call__(self, problem, count, key):
        return sva.Auto(effort=10)(problem, count, key)


@pytest.mark.slow
def test_a_model_that_errs_at_the_attacks_precision_is_judged_inside_a_users_strategy_too():
    def apply_fn(params, clips):
        return Hill(is_twin=jax.config.jax_default_matmul_precision != "highest")(params, clips)

    model = sva.Classifier(apply_fn, hill(0.6, 0.5).params)
    result = toys.attack(model, GREY, Restart(), num_frames=1, eps=0.1)
    assert result.success.all() and (result.gradient_passes < 10).all()


@pytest.mark.slow
def test_a_clip_that_survives_a_misleading_sketch_gets_exact_steps():
    honest = toys.vetted(toys.convolutional())
    clips = np.random.default_rng(0).random((1, 32, 4, 4, 3), np.float32)
    model = toys.vetted(honest)
    model.apply_fn.traits = model.traits._replace(sketch=lambda w, x: honest.apply_fn(w, 1 - x))
    options = {"num_frames": 1, "eps": 0.5}
    exact, both = (
        toys.attack(m, clips, sva.Auto(8, overtime=0), **options) for m in (honest, model)
    )
    assert both.gradient_passes[0] > exact.gradient_passes[0]
    np.testing.assert_allclose(both.logits, exact.logits, atol=1e-5)


def soon(model, clips, labels, counts, eps):
    options = {"method": sva.Auto(), "targets": None, "top_k": 1, "chunk_size": None}
    return attack_soon(model, clips, labels, KEY, np.array(counts), width=3, eps=eps, **options)


def test_verdicts_read_from_the_steps_are_those_of_the_returned_clips():
    model, clips = toys.vetted(toys.perceptron()), toys.clips(batch=12, dtype=np.uint8)
    labels, eps = model(clips).argmax(-1), np.resize([0, 1, 4, 40], 12) / 255
    result = soon(model, clips, labels, [2] * 11 + [0], eps)
    np.testing.assert_allclose(result.logits, model(result.adversarial), atol=1e-5)
    assert result.success.any() and (result.gradient_passes[~result.success] > 10).any()

    judged_apart = sva.search_and_attack(model, clips, labels, KEY, num_frames=2, eps=eps)
    for field in ("adversarial", "success", "gradient_passes", "forward_passes"):
        np.testing.assert_array_equal(
            getattr(result, field)[:11], getattr(judged_apart, field)[:11]
        )


@pytest.mark.slow
def test_one_video_compiles_the_network_once():
    model, clips = toys.vetted(toys.perceptron()), toys.clips(batch=1, dtype=np.uint8)
    program = jax.jit(lambda clips: soon(model, clips, LABELS, [2], 8 / 255)).lower(clips)
    assert program.as_text().count("stablehlo.tanh") == 1


@pytest.mark.slow
def test_a_custom_rule_that_computes_other_logits_gives_no_verdict():
    flattered = jax.custom_vjp(lambda x: jnp.sqrt(x))
    flattered.defvjp(lambda x: (jnp.sqrt(x) + 100, None), lambda _, slope: (slope,))

    def apply_fn(weights, clips):
        return flattered(clips.reshape(len(clips), -1) @ weights[0]) @ weights[1]

    model = sva.Classifier(apply_fn, (jnp.ones((GREY.size, 2)), jnp.array([[1.0, 0], [0, 0.5]])))
    result = soon(model, GREY, LABELS, [1], 0.1)
    assert result.route[0] == sva.Route.GRADIENT
    np.testing.assert_allclose(result.logits, model(result.adversarial), rtol=1e-5)
