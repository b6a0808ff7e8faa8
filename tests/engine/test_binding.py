"""The engine asks of a model only what the method reads, so a gradient is optional."""

from dataclasses import dataclass
from typing import ClassVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sva_jax as sva
from sva_jax import rewrite
from tests import toys
from tests.toys import KEY

MODEL, CLIPS = toys.linear(), toys.clips()


def by_callback(weights, clips):
    like = jax.ShapeDtypeStruct((len(clips), 2), np.float32)
    return jax.pure_callback(lambda *xs: MODEL.apply_fn(*map(np.asarray, xs)), like, weights, clips)


def by_while_loop(weights, clips):
    def once(state):
        return True, MODEL.apply_fn(weights, clips)

    return jax.lax.while_loop(lambda state: ~state[0], once, (False, jnp.zeros((len(clips), 2))))[1]


@dataclass(frozen=True)
class BrightenIfBetter(sva.Attack):
    def __call__(self, region, key):
        logits, usage = region.logits(region.clean + region.eps, key)
        gain = region.problem.goal.loss(logits) - region.clean_pass().loss
        return region.clean + jnp.sign(gain) * region.eps, usage


@dataclass(frozen=True)
class Guess(sva.Stepper):
    """Tries corners of the eps box at random, on the first frames."""

    needs_gradient: ClassVar[bool] = False

    def init(self, problem, count, key):
        return {"key": key, "frames": jnp.arange(count), "tries": 0, "stops": False}

    def ask(self, problem, state):
        region, key = problem.region(state["frames"]), state["key"]
        signs = jax.random.rademacher(jax.random.fold_in(key, state["tries"]), region.clean.shape)
        return sva.Query(region.frames, region.project(region.clean + region.eps * signs))

    def step(self, problem, state, here):
        stops = (problem.goal.margin(here.logits) > 0) | (state["tries"] == 29)
        return state | {"tries": state["tries"] + ~stops, "stops": stops}

    def done(self, problem, state):
        return state["stops"]

    def finish(self, problem, state):
        frames, pixels, _ = self.ask(problem, state)
        return sva.Choice(frames), pixels

    def resume(self, problem, state, verdict):
        return state, False


@pytest.mark.slow
@pytest.mark.parametrize("apply_fn", [by_callback, by_while_loop])
def test_a_model_without_a_gradient_serves_whatever_asks_only_for_logits(apply_fn):
    model = sva.Classifier(apply_fn, MODEL.params)
    np.testing.assert_allclose(sva.defend(model, lambda clip: clip)(CLIPS), MODEL(CLIPS), atol=1e-4)
    method = sva.Method(sva.Greedy(sva.FRI()), BrightenIfBetter())
    result = toys.attack(model, CLIPS, method)
    chex.assert_trees_all_close(result, toys.attack(MODEL, CLIPS, method), atol=1e-4)
    assert not (result.gradient_passes.any() or result.status.any())
    # Two for each trial, and one for each attack, the clean clip and the working clip.
    assert (result.forward_passes == 2 * (6 + 5) + 2 + 2).all()

    for method in ("l21", "uniform+pgd"):
        with pytest.raises(ValueError, match="This method needs a gradient") as raised:
            toys.attack(model, CLIPS, method)
        assert "\n" not in str(raised.value)


def test_a_users_stepper_stops_each_clip_by_itself_and_needs_no_gradient():
    model = sva.Classifier(by_while_loop, MODEL.params)
    result = toys.attack(model, toys.clips(batch=12), Guess(), eps=0.2)
    assert 0 < result.success.sum() < 12 and not (
        result.gradient_passes.any() or result.status.any()
    )
    assert (result.forward_passes[~result.success] == 1 + 30).all()
    assert len(set(result.forward_passes[result.success].tolist())) > 1


def _trace(model, method, count):
    return jax.jit(lambda m, x: toys.attack(m, x, method, num_frames=count)).trace(model, CLIPS)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("mog+fgsm", []),
        ("l21", ["whole"]),
        ("mog+pgd", [2, "whole"]),
        ("fri+fgsm", [1, "whole"]),
        ("mog-g+fgsm", ["whole"]),
        ("fri-g+pgd", [1, 2, "whole"]),
        ("auto", [2, "whole"]),
    ],
)
def test_only_the_shortcuts_that_a_method_uses_are_prepared(method, expected, monkeypatch):
    asked = []
    monkeypatch.setattr(rewrite, "editable", lambda function, like, count: asked.append(count))
    monkeypatch.setattr(rewrite, "prepared", lambda function, *_: asked.append("whole") or function)
    _trace(toys.vetted(toys.wrapped(MODEL)), method, 2)
    assert asked == expected


@pytest.mark.slow
def test_auto_holds_the_network_twice_once_to_climb_and_once_to_judge():
    def attack(model, clips):
        return sva.search_and_attack(model, clips, [0, 1, 0], KEY, num_frames=3)

    program = (
        jax.jit(attack).lower(toys.vetted(toys.wrapped(MODEL, after=jnp.arctan)), CLIPS).compile()
    )
    assert program.as_text().count(" atan2(") == 2


@pytest.mark.slow
def test_behind_a_defence_the_cone_serves_and_a_frame_without_a_gradient_is_normal(monkeypatch):
    editors, editable = [], rewrite.editable
    monkeypatch.setattr(rewrite, "editable", lambda *a: editors.append(editable(*a)) or editors[-1])
    model = sva.defend(toys.convolutional(), lambda clip: clip.at[0].set(0))
    clips = np.random.default_rng(0).random((1, 16, 8, 8, 3), np.float32)
    assert not toys.attack(model, clips, "uniform+pgd", num_frames=1).status.any()
    assert len(editors) == 1 and all(editors)
    blind = toys.attack(jax.tree.map(jnp.zeros_like, model), clips, "uniform+pgd", num_frames=1)
    assert (blind.status == sva.Status.ZERO_GRADIENT).all()
