"""Evaluation: sharing work, records, resuming, and refusing what would mislead."""

import dataclasses
import errno
import json
import os
import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import sva_jax as sva
from sva_jax.engine.api import sweep
from sva_jax.evaluation.config import load_config
from sva_jax.runs.model_config import ModelConfig
from sva_jax.video import decoding
from sva_jax.video.similarity import ssim
from tests import toys
from tests.toys import KEY, records

MODEL = toys.reads_videos(toys.perceptron())
GRID = {"methods": ["mog+fgsm", "mog-s+fgsm", "random+fgsm"], "frames": [1, 3], "eps": "8/255"}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return toys.video_folder(tmp_path_factory.mktemp("videos"), 7)


def evaluate(videos, out, model=MODEL, **options):
    options = {"data": videos, "batch_size": 3, **GRID, **options}
    return sva.evaluate(out=out, classifiers={"toy": model}, **options)


@pytest.fixture(scope="module")
def unbroken(videos, tmp_path_factory):
    return evaluate(videos, tmp_path_factory.mktemp("run"))


@pytest.mark.slow
@pytest.mark.parametrize("names", [("fri-g+pgd",), ("mog-g+fgsm",), ("fri+fgsm", "fri-s+fgsm")])
def test_a_shared_search_gives_what_each_setting_gives_alone(names):
    clips, settings = toys.clips(), [(sva.as_method(name), n) for name in names for n in (3, 2)]
    shared = sweep(MODEL, clips, MODEL(clips).argmax(-1), KEY, settings=settings, eps=8 / 255)
    for place, (method, count) in enumerate(settings):
        own = {name: values[:, place] for name, values in vars(shared).items()}
        alone = toys.attack(MODEL, clips, method, num_frames=count)
        assert (own["frames"][:, count:] == -1).all()
        own["frames"] = own["frames"][:, :count]
        chex.assert_trees_all_close(own, vars(alone), atol=1e-4)


def test_records_describe_the_saved_clips(videos, tmp_path):
    saved = records(evaluate(videos, tmp_path, save_clips=True, methods=["mog+fgsm", "dense+fgsm"]))
    assert len(saved) == 7 * 2 * 2 and {record["success"] for record in saved} == {True, False}
    for record in saved:
        clean, attacked = (
            sva.read_clip(p, MODEL.spec)
            for p in (videos / record["video"], tmp_path / record["clip"])
        )
        change, logits = np.abs(attacked.astype(int) - clean), np.array(MODEL(attacked[None])[0])
        assert np.flatnonzero(change.any(axis=(1, 2, 3))).tolist() == sorted(record["frames"])
        assert len(record["frames"]) == (6 if "dense" in record["method"] else record["num_frames"])
        assert record["label_class"] == record["clean_class"] == record["video"][0]
        assert (
            record["success"]
            == (logits.argmax() != record["label"])
            == (record["adversarial_margin"] < 0)
        )
        assert record["adversarial_rank"] == (logits >= logits[record["label"]]).sum()
        assert record["largest_change"] == 8 / 255
        assert record["mean_change"] == pytest.approx(change.mean() / 255)
        assert record["ssim"] == pytest.approx(
            np.mean(list(map(ssim, clean, attacked, strict=True)))
        )
        assert record["psnr"] == pytest.approx(
            20 * np.log10(255 / np.sqrt(np.square(change).mean()))
        )


def test_targets_are_wrong_classes_and_decide_success(videos, tmp_path):
    found = records(evaluate(videos, tmp_path, targeted=True, methods="mog+fgsm", eps="40/255"))
    assert all(record["target"] != record["label"] for record in found)
    assert all(r["success"] == (r["adversarial_prediction"] == r["target"]) for r in found)
    assert {record["success"] for record in found} == {True, False}


def test_float_pixels_are_not_rounded(videos, tmp_path):
    found = records(evaluate(videos, tmp_path, pixels="float32", methods="mog+fgsm", eps="0.5/255"))
    assert [record["largest_change"] for record in found] == pytest.approx([0.5 / 255] * 14, 1e-3)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_auto_stops_early_unless_another_model_judges_it(videos, tmp_path):
    options = {"methods": sva.Auto(effort=6), "frames": 3, "eps": "40/255", "whole_video": False}
    models = ["toy", {"name": "toy", "title": "judge", "attack": False}]
    alone = records(evaluate(videos, tmp_path / "a", **options))
    judged = records(evaluate(videos, tmp_path / "b", models=models, transfer=True, **options))
    assert {r["gradient_passes"] for r in judged} == {6}
    assert min(r["gradient_passes"] for r in alone) < 6


def test_each_video_is_decoded_once_and_nothing_recompiles(
    videos, tmp_path, unbroken, monkeypatch, caplog
):
    decoded, start = [], decoding.Decoding
    monkeypatch.setattr(decoding, "Decoding", lambda *a, **k: decoded.append(1) or start(*a, **k))
    with jax.log_compiles():
        evaluate(videos, tmp_path, limit=5)
    assert len(decoded) == 5
    assert "jit(_judge)" in caplog.text and "jit(run)" not in caplog.text
    assert all(record in records(unbroken) for record in records(tmp_path))  # keys follow names


@pytest.mark.parametrize("kept_share", [0, 0.03, 0.5, 0.999])
def test_a_run_cut_at_any_byte_resumes_to_the_same_records(videos, unbroken, tmp_path, kept_share):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    (path,) = tmp_path.glob("records*")
    kept = path.read_bytes()[: int(kept_share * path.stat().st_size)]
    path.write_bytes(kept)
    progress = []
    moved = shutil.copytree(videos, tmp_path / "moved")
    evaluate(moved, tmp_path, on_progress=lambda *counts: progress.append(counts))
    assert records(tmp_path) == records(unbroken)
    assert (progress[0], progress[-1]) == ((kept.count(b"\n"), 7 * 6), (7 * 6, 7 * 6))
    assert path.read_bytes().startswith(kept[: kept.rfind(b"\n") + 1])


def test_a_full_disk_names_itself_and_resumes(videos, unbroken, tmp_path, monkeypatch):
    def full(descriptor):
        os.truncate(descriptor, os.fstat(descriptor).st_size - 100)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_the_disk(finished, total):
        if finished > 20:
            monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(OSError, match=r"No space left.*resumes"):
        evaluate(videos, tmp_path, on_progress=fill_the_disk)
    monkeypatch.undo()
    assert records(evaluate(videos, tmp_path)) == records(unbroken)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, "seed"),
        ({"loss": "cross_entropy"}, "loss"),
        ({"model": toys.reads_videos(toys.perceptron(seed=2))}, "models"),
    ],
)
def test_other_settings_in_the_same_folder_are_refused(videos, unbroken, change, cause):
    with pytest.raises(FileExistsError, match=f"other {cause}"):
        evaluate(videos, unbroken, **change)
    assert len(records(unbroken)) == 7 * 6


def test_a_second_run_at_once_is_refused(videos, tmp_path):
    with pytest.raises(BlockingIOError, match="Another run"):
        evaluate(videos, tmp_path, on_progress=lambda *_: evaluate(videos, tmp_path))


def test_bad_and_short_videos_are_counted_and_end_nothing(videos, tmp_path):
    root, warnings = shutil.copytree(videos, tmp_path / "videos"), []
    (root / "broken.mp4").write_text("not a video")
    sva.write_clip(root / "short.mkv", toys.clips(dtype=np.uint8)[0, :2])
    (root / "list.txt").write_text("broken.mp4 0\nshort.mkv 1\ngone.avi 2\n")
    data = {
        "kind": "list",
        "root": root,
        "splits": root / "list.txt",
        "label_base": 0,
        "classes": "model",
    }
    for _ in range(2):
        evaluate(data, tmp_path / "run", on_warning=warnings.append)
    assert len(warnings) == 1 and "broken.mp4" in warnings[0]
    (run,) = sva.write_report(tmp_path / "run")
    assert run.left_out == [("broken.mp4", "broken"), ("gone.avi", "missing")]
    assert "shorter than the model expects: 1 video (short.mkv)" in " ".join(run.notes)


def test_a_run_in_which_no_video_can_be_read_fails(tmp_path):
    (tmp_path / "videos" / "a").mkdir(parents=True)
    (tmp_path / "videos" / "a" / "empty.mp4").touch()
    with pytest.raises(ValueError, match="No video could be read"):
        evaluate(tmp_path / "videos", tmp_path / "run", on_warning=print)


def test_a_class_without_a_match_is_refused_mapped_or_skipped(videos, tmp_path):
    root = shutil.copytree(videos, tmp_path / "videos")
    renamed = min(root.iterdir())
    count = len(list(renamed.rename(root / "Zebra").iterdir()))
    with pytest.raises(ValueError, match=r"such as 'Zebra'.*mapping"):
        evaluate(root, tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
    assert len(records(evaluate({"root": root, "unmatched": "skip"}, tmp_path / "some"))) == 6 * (
        7 - count
    )
    (tmp_path / "map.csv").write_text(f"zebra;{renamed.name.upper()}")
    mapped = records(evaluate({"root": root, "mapping": tmp_path / "map.csv"}, tmp_path / "all"))
    assert [record["clean_rank"] for record in mapped] == [1] * 7 * 6


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"before": lambda x: x + np.random.default_rng().normal(size=x.shape)}, "two answers"),
        ({"before": lambda x: x - x.mean(axis=0) / 2}, "others in its batch"),
    ],
)
def test_a_faulty_model_is_refused_before_the_run(videos, tmp_path, fault, message):
    with pytest.raises(ValueError, match=f"Model 'toy'.*{message}"):
        evaluate(videos, tmp_path, toys.reads_videos(toys.wrapped(MODEL, **fault)))
    assert not records(tmp_path)


def test_accuracy_near_chance_is_called_out_early(tmp_path):
    wrong = toys.reads_videos(jax.tree.map(lambda w: w if len(w) > 16 else -w, MODEL))
    warnings = []
    evaluate(
        toys.video_folder(tmp_path / "v", 22), tmp_path / "run", wrong, on_warning=warnings.append
    )
    assert len(warnings) == 1 and "right on only 0 of 20" in warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'metods = ["mog+pgd"]\n[data]\nroot = "v"',
            "unknown key 'metods'. Did you mean 'methods'",
        ),
        ('[data]\nRoot = "v"', "data: unknown key 'Root'. Did you mean 'root'"),
        ('[data]\nroot = "v"\nfold = 2', "'folders' does not use fold"),
        ('[data]\nroot = "v"\nframes = 2', "'frames' belongs at the top"),
        ('frames = [0]\n[data]\nroot = "v"', "frames: .*greater than 0"),
        ('eps = 2\n[data]\nroot = "v"', "write 2/255"),
        ("eps = 2/255", "not valid TOML.*line 1"),
        ("seed = 1", "no dataset"),
    ],
)
def test_a_mistake_in_a_config_is_named(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_config(tmp_path / "c.toml")


def test_options_override_a_config_whose_paths_are_its_own(tmp_path):
    text = 'frames = 2\r\n[data]\r\nkind = "Folders"\r\nroot = "v"\r\n'
    text += '[[models]]\r\nname = "i3d"\r\nweights = "w"\r\n'
    (tmp_path / "c.toml").write_text(text, "utf-8-sig")
    config = load_config(tmp_path / "c.toml", eps=["1/255", 1 / 255])
    assert (config.frames, config.eps, config.data.root) == ([2], [1 / 255], tmp_path / "v")
    assert config.models[0].weights == str(tmp_path / "w")
    config = load_config(tmp_path / "c.toml", data="here", weights="mine")
    assert (config.data.root, config.models[0].weights) == (
        Path.cwd() / "here",
        str(Path.cwd() / "mine"),
    )


@pytest.mark.parametrize("dataset", ["ucf101", "hmdb51", "kinetics400"])
def test_the_papers_configs(dataset):
    config = load_config(Path(__file__).parents[2] / "configs" / f"paper_{dataset}.toml")
    assert (len(config.methods), config.frames, config.protocol) == (18, [1, 2, 4, 8], "authors")


def test_the_authors_protocol_replaces_sampling_and_normalisation():
    model, theirs = sva.load_model("i3d", "random", protocol="authors"), sva.load_model("demo")
    assert model.spec.shape == (32, 112, 112, 3) and model.spec.source_frames(70)[:2].tolist() == [
        1,
        3,
    ]
    assert model.apply_fn.module.mean == theirs.apply_fn.module.mean != (0.5, 0.5, 0.5)


def test_a_config_can_count_frames_at_the_videos_own_rate():
    entry = ModelConfig(name="toy", spec={"frame_rate": False})
    at_25 = dataclasses.replace(MODEL, spec=dataclasses.replace(MODEL.spec, frame_rate=25))
    assert entry.load({"toy": at_25}).spec == MODEL.spec


@pytest.mark.exhaustive
@pytest.mark.slow
def test_the_quick_config_from_the_command_line(run, tmp_path):
    config = Path(__file__).parents[2] / "configs" / "quick.toml"
    options = "--limit", 2, "--method", "mog+fgsm", "--frames", "1,8", "--out", tmp_path
    code, output, _ = run("evaluate", config, *options)
    assert code == 0 and "mog+fgsm" in output and len(records(tmp_path)) == 4
    assert json.loads((tmp_path / "run.json").read_text())["config"]["frames"] == [1, 8]


def test_a_model_without_a_gradient_is_evaluated_by_an_attack_that_needs_none(videos, tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Noise(sva.Attack):
        def __call__(self, region, key):
            return region.random_point(key), sva.Usage()

    def on_the_host(logits):
        return jax.pure_callback(np.asarray, logits, logits, vmap_method="sequential")

    model = toys.reads_videos(toys.wrapped(MODEL, after=on_the_host))
    found = records(
        evaluate(videos, tmp_path / "a", model, methods=sva.Method(sva.Uniform(), Noise()))
    )
    assert [(r["status"], r["clean_rank"]) for r in found] == [(0, 1)] * 14
    with pytest.raises(ValueError, match="needs a gradient"):
        evaluate(videos, tmp_path / "b", model)
