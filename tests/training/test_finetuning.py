"""Fine-tuning, on the demo model and drawn clips."""

import json
import shutil
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

import sva_jax as sva
from sva_jax.datasets.motions import draw_motions
from sva_jax.datasets.videos import Generated, Video
from sva_jax.runs.config_files import read_config
from sva_jax.training.augmenting import training_batches
from sva_jax.training.config import Config
from sva_jax.training.recycling import recycling
from sva_jax.training.splits import training_and_validation

SETTINGS = {"model": "demo", "batch_size": 4, "flip": False, "learning_rate": 0.02, "epochs": 4}
NAMES = {0: "West", 1: "east"}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    root = tmp_path_factory.mktemp("training")
    spec = sva.ClipSpec(num_frames=18, resize=32, crop=32)
    for index, (clip, label) in enumerate(zip(*draw_motions(spec, 48), strict=True)):
        if label in NAMES:
            sva.write_clip(
                root / ("train" if index < 32 else "test") / NAMES[label] / f"{index}.mkv", clip
            )
    return root


def finetune(videos, out, **options):
    splits = {"data": videos / "train", "validation": {"root": videos / "test"}}
    return sva.finetune(out=out, **{**splits, **SETTINGS, **options})


def changed_tensors(weights):
    before, after = (
        flatten_dict(sva.load_model("demo", w).params, sep="/") for w in (None, weights)
    )
    return {name for name in before if not np.array_equal(before[name], after[name])}, set(before)


@pytest.mark.slow
def test_the_whole_network_learns_and_a_killed_run_ends_the_same(videos, tmp_path):
    weights = finetune(videos, tmp_path / "whole")
    first, *_, last = json.loads(weights.with_name("history.json").read_text())["epochs"]
    assert last["loss"] < first["loss"] / 2 and last["validation_correct"] == last["validated"] == 4
    changed, every = changed_tensors(weights)
    assert changed == every

    def die(finished, total):
        if finished == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        finetune(videos, tmp_path / "killed", on_progress=die)
    with pytest.raises(FileExistsError, match="other learning_rate"):
        finetune(videos, tmp_path / "killed", learning_rate=0.1)
    other = shutil.copytree(videos, tmp_path / "other")
    shutil.copy(other / "test/West/32.mkv", other / "train/West/0.mkv")
    with pytest.raises(FileExistsError, match=r"other videos by these names: West/0\.mkv"):
        finetune(other, tmp_path / "killed", validation=None)
    steps = []
    resumed = finetune(videos, tmp_path / "killed", on_progress=lambda done, _: steps.append(done))
    assert steps == [4, 5, 6, 7, 8]
    chex.assert_trees_all_equal(*(sva.load_model(weights=w).params for w in (weights, resumed)))

    shutil.rmtree(tmp_path / "killed/checkpoint")
    with pytest.raises(FileExistsError, match="no checkpoint to resume"):
        finetune(videos, tmp_path / "killed")


def test_the_command_trains_a_head_that_the_others_can_load(videos, tmp_path, run):
    data = shutil.copytree(videos / "train", tmp_path / "videos")
    (data / "east" / "broken.mp4").write_text("not a video")
    lines = [f"{key} = {json.dumps(value)}" for key, value in SETTINGS.items()]
    (tmp_path / "c.toml").write_text(
        "\n".join([*lines, 'train = "Head"', "[data]", 'root = "videos"'])
    )
    code, _, messages = run("finetune", tmp_path / "c.toml", "--out", tmp_path / "run")
    assert code == 0 and "Epoch 4" in messages and messages.count("broken.mp4") == 1
    weights = tmp_path / "run/model.safetensors"
    assert changed_tensors(weights)[0] == {"params/head/kernel", "params/head/bias"}
    assert sva.load_model(weights=weights).class_names == ("east", "West")
    assert "West" in run("predict", videos / "test/West/32.mkv", "--weights", weights)[1].split()[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": 1e30, "train": "head"}, "Lower learning_rate"),
        ({"validation": {"kind": "motions", "count": 2}}, "classes that training lacks: 'left'"),
        ({"data": {"kind": "motions", "count": 1}}, "needs two classes"),
        ({"data": {"kind": "motions", "unmatched": "skip"}}, "maps none"),
    ],
)
def test_a_run_that_cannot_work_says_why_and_leaves_no_weights(videos, tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        finetune(videos, tmp_path, **options)
    assert not (tmp_path / "model.safetensors").exists()


def test_no_kind_of_dataset_validates_on_its_training_videos(videos, tmp_path):
    def split(data, validation=None):
        config, warnings = Config(data=data, validation=validation), []
        found = training_and_validation(config, (), warnings.append)
        return *map(len, found), *(warning[:6] for warning in warnings)

    root = shutil.copytree(videos / "train", tmp_path / "v")
    names = sorted(path.relative_to(root).as_posix() for path in root.glob("*/*"))
    (tmp_path / "trainlist01.txt").write_text("\n".join(names[:6]))
    (tmp_path / "testlist01.txt").write_text("\n".join(names[5:]))
    ucf101 = {"kind": "ucf101", "root": root}
    assert split(ucf101 | {"splits": tmp_path / "trainlist01.txt"}) == (6, 0)
    assert split(ucf101 | {"splits": tmp_path}) == (6, 2, "1 of 3")
    shutil.copy(videos / "test/West/32.mkv", root / "West")
    (root / names[0]).rename(root / "West/renamed.mkv")
    assert split({"root": videos / "train"}, {"root": root}) == (8, 1, "8 of 9")
    assert split({"kind": "motions", "count": 2}, {"kind": "motions", "count": 5}) == (
        2,
        3,
        "2 of 5",
    )


def test_clips_come_from_every_time_and_place_and_side():
    frames = np.moveaxis(np.indices((7, 4, 6), np.uint8), 0, -1)  # each pixel holds its place
    spec, video = (
        sva.ClipSpec(num_frames=3, stride=2, resize=4, crop=3),
        Video("v", 0, Generated(lambda: frames, "")),
    )
    options = {"seed": 0, "flip": True, "on_fault": print}
    ((clips, _),) = training_batches([video], spec, 400, range(1), **options)
    corners, steps = clips[:, 0, 0].min(axis=1), clips[:, 1, 1, 1].astype(int) - clips[:, 0, 0, 0]
    assert {*map(tuple, corners.tolist())} == {*np.ndindex(3, 2, 4)}
    assert {*map(tuple, steps.tolist())} == {(2, 1, 1), (2, 1, -1)}


@pytest.mark.parametrize("dataset", ["ucf101", "hmdb51"])
def test_the_shipped_configs_have_the_authors_schedule(dataset):
    config = read_config(Config, Path(__file__).parents[2] / f"configs/finetune_{dataset}.toml", {})
    assert [data.split for data in config.splits] == ["train", "test"] and config.epochs == 50
    optimiser, weight = config.optimiser(steps_per_epoch=2), np.float32(1)

    def step(state, _):
        update, state = optimiser.update(np.float32(1), state, weight)
        return state, -update

    _, moves = jax.lax.scan(step, optimiser.init(weight), length=100)
    velocity = 1.0001 * (1 - 0.9 ** np.arange(1, 101)) / 0.1
    rates = 0.005 * np.repeat([1, 0.1, 0.01, 0.001], [40, 20, 20, 20])
    np.testing.assert_allclose(moves, rates * velocity, rtol=2e-5)


def test_a_step_compiles_once_and_writes_over_the_last_ones_memory():
    traces, places = [], []

    def double(x):
        traces.append(1)
        return 2 * x, jnp.outer(x, x)

    step, x = recycling(double), jnp.ones(256)
    for _ in range(3):
        x = step(x)
        (kept,) = (array for array in jax.live_arrays() if array.shape == (256, 256))
        places.append(kept.unsafe_buffer_pointer())
        del kept
    assert (x == 8).all() and len(traces) == len(set(places)) == 1


@pytest.mark.slow
def test_training_against_an_attack_learns_from_attacked_clips_and_is_part_of_the_run(tmp_path):
    def first_loss(name, **options):
        settings = {
            **SETTINGS,
            "data": {"kind": "motions", "count": 8},
            "batch_size": 8,
            "epochs": 1,
        }
        weights = sva.finetune(out=tmp_path / name, train="head", **settings, **options)
        return json.loads(weights.with_name("history.json").read_text())["epochs"][0]["loss"]

    attack = {"method": "MoG+FGSM", "frames": 4, "eps": "8/255"}
    assert first_loss("hard", attack=attack) > 1 + first_loss("plain")
    with pytest.raises(FileExistsError, match="attack"):
        first_loss("hard", attack={**attack, "eps": "4/255"})


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"frames": 17}, "16 frames"), ({"method": "adam"}, "Unknown method"), ({"eps": 8}, "8/255")],
)
def test_a_bad_attack_is_refused_before_anything_is_written(tmp_path, fault, message):
    with pytest.raises(ValueError, match=message):
        attack = {"frames": 4, **fault}
        sva.finetune(out=tmp_path / "out", data={"kind": "motions"}, attack=attack, **SETTINGS)
    assert not (tmp_path / "out").exists()
