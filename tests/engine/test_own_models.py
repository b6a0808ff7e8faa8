"""Users' own models and checkpoints, from Python and from the commands."""

import dataclasses
import json
import sys

import chex
import flax.linen as nn
import pytest
import safetensors
import safetensors.numpy

import sva_jax as sva
from sva_jax.models.weights.conversion import random_weights
from sva_jax.models.zoo import ASSETS, AUTHORS, ZOO
from tests import toys
from tests.toys import KEY


def linen():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(5)(nn.BatchNorm(use_running_average=True)(x).reshape(len(x), -1))

    return toys.reads_videos(sva.Classifier(Net().apply, Net().init(KEY, toys.clips())))


def from_nnx():
    # Flax 0.12.12 has an NNX that jax 0.12.2 cannot import.
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    rngs = nnx.Rngs(0)
    network = nnx.Sequential(
        lambda x: x.reshape(len(x), -1), nnx.Dropout(0.5, rngs=rngs), nnx.Linear(288, 5, rngs=rngs)
    )
    network.eval()
    graph, state = nnx.split(network)
    return toys.reads_videos(sva.Classifier(lambda state, x: nnx.merge(graph, state)(x), state))


def plain(weights):
    return toys.reads_videos(toys.perceptron(seed=len(weights)))


def without_a_spec():
    return toys.perceptron()


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [("linen",), ("from_nnx",), ("plain", "--weights", "w")], ids=lambda model: model[0]
)
def test_the_commands_take_a_factory(run, tmp_path, model):
    videos, (factory, *weights) = toys.video_folder(tmp_path / "videos", 2), model
    options = "--model", f"{__name__}:{factory}", *weights, "--frames", 3, "--eps", "60/255"
    video = next(videos.glob("*/*.mkv"))
    assert run("attack", video, *options, "--method", "mog+fgsm", "--out", tmp_path)[0] == 0
    assert json.loads((tmp_path / video.stem / "result.json").read_text())["success"]
    options += "--data", videos, "--method", "mog+fgsm", "--out", tmp_path / "run"
    assert run("evaluate", *options)[0] == 0 and len(toys.records(tmp_path / "run")) == 2


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        ("no_such_module:make", "No module named 'no_such_module'"),
        (f"{__name__}:typo", "no attribute 'typo'"),
        (f"{__name__}:KEY", "must be a function"),
        (f"{__name__}:plain", "missing a required argument: 'weights'"),
        (f"{__name__}:without_a_spec", "needs spec and class_names"),
        ("os:getcwd", "must give a sva_jax.Classifier, not str"),
    ],
)
def test_a_bad_factory_gets_one_line(run, factory, message):
    code, _, errors = run("predict", "v.mp4", "--model", factory)
    assert (code, len(errors.splitlines())) == (1, 1) and message in errors


def test_convert_writes_all_that_loading_needs(run, tmp_path, monkeypatch):
    tensors = random_weights("demo").tensors
    tensors |= {name: tensors[name][..., :2].copy() for name in tensors if "head" in name}
    safetensors.numpy.save_file({f"module.{k}": v for k, v in tensors.items()}, tmp_path / "theirs")
    (tmp_path / "classes.txt").write_text("2 second\r\n1 first\r\n")
    command = "convert", tmp_path / "theirs", "--model", "demo", "--out", tmp_path / "ours"
    assert run(*command, "--classes", tmp_path / "classes.txt", "--protocol", "authors")[0] == 0
    code, _, errors = run(*command)
    assert code == 1 and "--overwrite" in errors

    monkeypatch.setitem(sys.modules, "torch", None)
    model = sva.load_model(weights=tmp_path / "ours")
    assert (model.class_names, model.spec) == (("first", "second"), AUTHORS.spec)
    chex.assert_trees_all_equal(model.params, sva.load_model("demo", tmp_path / "theirs").params)


def test_a_saved_model_keeps_its_normalisation_and_version_1_still_opens(tmp_path, demo_model):
    with safetensors.safe_open(ASSETS / "demo.safetensors", "numpy") as file:
        assert json.loads(file.metadata()["sva_jax"])["version"] == 1
    assert demo_model.apply_fn.module.mean == ZOO["demo"].preprocessing.mean
    module = demo_model.apply_fn.module.clone(mean=(0.1, 0.2, 0.3))
    model = dataclasses.replace(
        demo_model, apply_fn=dataclasses.replace(demo_model.apply_fn, module=module)
    )
    sva.save_model(tmp_path / "w", model)
    chex.assert_trees_all_equal(sva.load_model(weights=tmp_path / "w"), model)


def test_models_lists_every_variant_and_what_is_cached(run, tmp_path, monkeypatch):
    monkeypatch.setenv("SVA_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    (folder := tmp_path / "downloads/i3d-rgb_scratch").mkdir(parents=True)
    for file in ZOO["i3d"].variants["rgb_scratch"].files:
        file.path_in(folder).touch()
    rows = [line.split() for line in run("models")[1].splitlines()]
    cached = {(row[0], row[1]): row[-1] for row in rows if row[-1:] in (["yes"], ["no"])}
    assert len(cached) == sum(len(port.variants) for port in ZOO.values())
    assert [name for name in cached if cached[name] == "yes"] == [
        ("i3d", "rgb_scratch"),
        ("demo", "motions"),
    ]
