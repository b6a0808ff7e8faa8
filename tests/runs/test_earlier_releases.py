"""What earlier releases stored opens, is reported, and resumes."""

import dataclasses
import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import sva_jax as sva
from sva_jax.datasets.motions import draw_motions
from tests import toys
from tests.toys import records

# The stored run's very bits, for JAX's versions round the division in `perceptron` differently.
_FIRST = np.random.default_rng(0).normal(size=(288, 16)).astype("f") * np.float32(1 / 3)
TOY = toys.reads_videos(toys.perceptron())
TOY = dataclasses.replace(TOY, params=(jnp.asarray(_FIRST), TOY.params[1]))


def stored(name, tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "data" / name, tmp_path / "stored")


@pytest.mark.slow
def test_a_run_of_0_1(tmp_path):
    (earlier,) = records(folder := stored("run_0.1.0", tmp_path))
    options = {"data": {"kind": "motions", "count": 2}, "models": "demo", "methods": "mog+fgsm"}
    with pytest.raises(FileExistsError, match="other targeted"):  # a key that it lacks
        sva.evaluate(**options, frames=1, targeted=True, out=folder)
    sva.evaluate(**options, frames=1, out=folder)
    assert len(records(folder)) == 2 and earlier in records(folder)
    assert not sva.write_report(folder)[0].left_out


def test_a_run_of_0_3_resumes_on_its_own_videos_and_model_alone(tmp_path):
    def evaluate(videos, model=TOY):
        options = {"methods": ["mog+fgsm", sva.Auto(4)], "frames": 1, "eps": "8/255"}
        sva.evaluate(out=folder, data=videos, classifiers={"toy": model}, batch_size=2, **options)

    earlier = records(folder := stored("release_0.3.0/run", tmp_path))
    untouched = shutil.copytree(folder, tmp_path / "untouched")
    assert len(sva.write_report(folder)[0].left_out) == 2
    videos = toys.video_folder(tmp_path / "videos", 4)
    turned = toys.reads_videos(toys.wrapped(TOY, after=lambda logits: -logits))
    for other in [(toys.with_noise(videos, tmp_path / "noisy"),), (videos, turned)]:
        with pytest.raises(FileExistsError, match="classified differently now"):
            evaluate(*other)
    evaluate(videos)
    assert len(records(folder)) == 8 and all(record in records(folder) for record in earlier)
    (run,) = sva.write_report(untouched, folder)
    assert not run.left_out


@pytest.mark.slow
def test_an_i3d_run_of_0_3_keeps_its_sampling(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)
    sva.write_clip(tmp_path / "v/archery/0.mkv", frames, frame_rate=30)
    (tmp_path / "v/archery/1.mkv").touch()  # the unfinished one, so that no attack need compile
    model = {
        "name": "i3d",
        "weights": "random",
        "spec": {"num_frames": 4, "resize": 16, "crop": 16},
    }
    options = {"data": tmp_path / "v", "methods": "mog+fgsm", "frames": 1, "on_warning": print}
    folder = sva.evaluate(models=model, out=stored("release_0.3.0/i3d_run", tmp_path), **options)
    manifest = json.loads((folder / "run.json").read_text())
    spec = manifest["experiment"]["models"]["i3d"]["spec"]
    assert (manifest["version"], spec["stride"], spec["frame_rate"]) == (2, 2, None)


@pytest.mark.slow
def test_a_fine_tuning_of_0_3_opens_and_goes_on(tmp_path, demo_model):
    folder = stored("release_0.3.0/finetuning", tmp_path)
    (first,) = json.loads((folder / "history.json").read_text())["epochs"]
    model = sva.load_model(weights=folder / "model.safetensors")
    clips, labels = draw_motions(model.spec, 4)
    assert model.spec == demo_model.spec and (model(clips).argmax(-1) == labels).all()

    options = {"model": "demo", "data": {"kind": "motions", "count": 8}, "train": "head"}
    steps = []
    sva.finetune(
        **options, epochs=2, batch_size=4, out=folder, on_progress=lambda n, _: steps.append(n)
    )
    assert steps == [2, 3, 4]
    assert json.loads((folder / "history.json").read_text())["epochs"][0] == first
