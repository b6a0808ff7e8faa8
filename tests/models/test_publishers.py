"""Each port against the recorded answers of its publisher's own class."""

import jax
import numpy as np
import pytest
import safetensors.numpy

import sva_jax as sva
from sva_jax.models.zoo import ZOO
from sva_jax.rewrite import editable, fast
from tests import publisher_answers as answers
from tests.toys import relative_error

# Between them these have every kind of layer.
IN_CI = ["i3d_r50", "r2plus1d_18"]
CASES = [pytest.param(n, marks=() if n in IN_CI else pytest.mark.exhaustive) for n in answers.CASES]


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_port_gives_the_publishers_logits_and_gradient(name, tmp_path):
    expected = answers.recorded(name)
    safetensors.numpy.save_file(answers.seeded_tensors(expected.shapes), tmp_path / "theirs")
    model = sva.load_model(name.partition("/")[0], tmp_path / "theirs")
    assert model.apply_fn.architecture == name

    # In float64, so that no ReLU flips and the gradient can be held to a tight bound.
    def logit(clips, params):
        logits = fast(model.apply_fn.module.clone(dtype=np.float64).apply)(params, clips)[0]
        return logits[answers.CLASS], logits

    with jax.enable_x64():
        inputs = jax.tree.map(np.float64, (answers.seeded_clip(name), model.params))
        gradient, logits = jax.jit(jax.grad(logit, has_aux=True))(*inputs)
    assert relative_error(logits, expected.logits) < 1e-6
    assert relative_error(answers.sketch(gradient), expected.gradient) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("name", ["i3d_r50", "slowfast_r50/pytorchvideo"])
def test_the_recorded_answers_are_the_publishers(publishers, name):
    fresh, recorded = answers.ask_publisher(name), answers.recorded(name)
    assert fresh.shapes == recorded.shapes
    assert relative_error(fresh.gradient, recorded.gradient) < 1e-6


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(n for n in ZOO if not ZOO[n].module().sizes))
def test_every_build_takes_the_authors_clips_and_has_a_cone(name):
    model = sva.load_model(name, "random", protocol="authors")
    assert model.spec.shape == (32, 112, 112, 3)

    def edited_logits(model, clip):
        return editable(model.forward, clip, 1)(clip)(np.array([5]), clip[:1])

    clip = jax.ShapeDtypeStruct(model.spec.shape, np.float32)
    assert jax.eval_shape(edited_logits, model, clip).shape == (len(model.class_names),)
