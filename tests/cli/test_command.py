"""The `sva` command, as a user runs it."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import av
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread

import sva_jax as sva
from sva_jax import files
from sva_jax.core.classes import find_class
from sva_jax.datasets.motions import draw_motions
from sva_jax.runs import programs
from sva_jax.runs.eps import parse_eps
from tests import toys

DEMO = ("--model", "demo", "--frames", 2, "--eps", "8/255")


@pytest.fixture
def video(tmp_path, demo_model):
    """Moves left, and is longer and larger than a clip."""
    clip = draw_motions(sva.ClipSpec(num_frames=20, resize=40, crop=40), 1)[0][0]
    sva.write_clip(tmp_path / "my [bold]$x^$ clip.mkv", clip)
    return tmp_path / "my [bold]$x^$ clip.mkv"


def record_in(folder):
    return json.loads((folder / "result.json").read_text())


@pytest.mark.exhaustive
@pytest.mark.slow
def test_demo(run, tmp_path, monkeypatch, demo_model):
    monkeypatch.chdir(tmp_path)
    for folder in ("sva-demo", "sva-demo-2"):
        assert run("demo")[0] == 0
        record = record_in(tmp_path / folder)
        assert record["success"] and record["largest_change_in_levels"] == 2
        clean = sva.read_clip(tmp_path / folder / "growing.mkv", demo_model.spec)
        assert np.ptp(clean[..., 0], axis=(1, 2)).min() > 100  # so the flower stays as it was


@pytest.mark.slow
def test_the_preview_plays_anywhere_and_marks_the_chosen_frames(run, video, tmp_path):
    options = (
        "--defence",
        "BitDepth(bits=7)",
        "--spec",
        "stride=2,resize=36",
        "--method",
        "mog+fgsm",
    )
    code, output, _ = run("attack", video, *DEMO, *options, "--out", tmp_path)
    record, path = record_in(tmp_path / video.stem), tmp_path / video.stem / "preview.mp4"
    assert code == 0 and "the model's prediction" in output and "evidence" in output
    assert (record["label_source"], record["settings"]["spec"]["resize"]) == ("prediction", 36)
    assert record["settings"]["defence"] == "BitDepth(bits=7)"
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        pictures = np.stack([f.to_ndarray(format="rgb24")[200] for f in container.decode(video=0)])
    is_marked = pictures[:, 349, 2] < 100  # the attacked panel's orange border
    expected = [[True] * 10 if n in record["frames"] else [False] * 3 for n in range(16)]
    assert is_marked.tolist() == [flag for held in expected for flag in held]


def test_attack_saves_what_it_reports(run, video, tmp_path, demo_model):
    code, output, _ = run("attack", video, *DEMO, "--label", "LEFT", "--out", tmp_path / "out")
    assert code == 0 and video.name in output
    folder = tmp_path / "out" / video.stem
    record = record_in(folder)
    assert record["clean_class"] == "left"
    assert record["source_frames"] == [frame + 2 for frame in record["frames"]]
    assert record["success"] == (record["adversarial_class"] != "left")
    assert record["settings"]["eps"] == 8 / 255

    clean, saved = (
        sva.read_clip(path, demo_model.spec) for path in (video, folder / "adversarial.mkv")
    )
    change = np.abs(saved.astype(int) - clean).max(axis=(1, 2, 3))
    assert np.flatnonzero(change).tolist() == sorted(record["frames"]) and change.max() == 8
    prediction = json.loads(
        run("predict", folder / "adversarial.mkv", "--model", "demo", "--json")[1]
    )
    assert prediction["class"] == record["adversarial_class"]
    assert prediction["probability"] == pytest.approx(record["adversarial_probability"], abs=1e-5)
    assert imread(folder / "summary.png").std() > 0.1


def test_a_set_effort_never_stops_early(run, video, tmp_path, monkeypatch):
    monkeypatch.setattr("sva_jax.cli.attack.attack_and_save", attack := Mock())
    assert run("attack", video, *DEMO, "--effort", 7, "--out", tmp_path)[0] == 0
    assert attack.call_args.args[2].method == sva.Auto(7, margin=None)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_the_fewest_frames_and_a_set_effort(run, video, tmp_path):
    options = ("--model", "demo", "--eps", "16/255", "--frames", "Fewest", "--effort", 4)
    assert run("attack", video, *options, "--out", tmp_path)[0] == 0
    record = record_in(tmp_path / video.stem)
    assert record["success"] and 0 < len(record["frames"]) < 16
    assert (record["gradient_passes"] - 1) % 3 == 0  # each N tried spends it all


@pytest.mark.parametrize("option", [("--label", "up"), ("--target", "left")])
def test_nothing_to_attack_is_no_success(run, video, tmp_path, option):
    code, output, _ = run("attack", video, *DEMO, *option, "--out", tmp_path)
    record = record_in(tmp_path / video.stem)
    assert code == 0 and "nothing to attack" in output
    assert (record["success"], record["frames"]) == (False, [])


def test_results_are_replaced_only_on_request(run, video, tmp_path):
    earlier = tmp_path / video.stem
    earlier.mkdir()
    for name in ("result.json", "notes.txt"):
        (earlier / name).write_text("mine")
    code, _, errors = run("attack", video, *DEMO, "--out", tmp_path)
    assert code == 1 and "--overwrite" in errors
    assert (earlier / "result.json").read_text() == "mine"
    assert run("attack", video, *DEMO, "--out", tmp_path, "--overwrite")[0] == 0
    assert record_in(earlier)["frames"] and (earlier / "notes.txt").read_text() == "mine"

    twin = shutil.copy(video, tmp_path / f"{video.stem.upper()}.avi")
    code, _, errors = run("attack", video, twin, *DEMO, "--out", tmp_path / "new", "--overwrite")
    assert code == 1 and "would both be saved" in errors and not (tmp_path / "new").exists()


def test_one_broken_video_does_not_stop_the_rest(run, video, tmp_path):
    (tmp_path / "broken.mp4").write_text("not a video")
    code, _, errors = run(
        "attack", tmp_path / "broken.mp4", video, *DEMO, "--out", tmp_path / "out"
    )
    assert code == 1 and "broken.mp4 is damaged" in errors
    assert [path.name for path in (tmp_path / "out").iterdir()] == [video.stem]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (("--frames", 17), "from 0 to the clip's 16 frames"),
        (("--frames", "few"), "whole number or 'fewest'"),
        (("--frames", "fewest", "--method", "mog+pgd"), "Only the methods auto"),
        (("--effort", 9, "--method", "l21"), "is for the method auto"),
        (("--eps", "2"), "write 2/255"),
        (("--eps", "0,01"), "must look like 2/255"),
        (("--eps", "0.001"), "under one level"),
        (("--method", "fri"), "Unknown method"),
        (("--label", "lfet"), "nearest are 'left'"),
        (("--target", "8"), "out of range"),
        (("--top-k", 8), "from 1 to 7"),
        (("--defence", "blur"), "Known kinds"),
        (("--spec", "crop"), "FIELD=VALUE"),
        (("--spec", "corp=16"), "corp"),
        (("--model", "c3d"), "Unknown model"),
        (("--weights", "nowhere"), "no weights at"),
    ],
)
def test_bad_options_get_one_line_and_write_nothing(run, video, tmp_path, option, message):
    code, output, errors = run("attack", video, *DEMO, *option, "--out", tmp_path / "out")
    assert (code, output, len(errors.splitlines())) == (1, "", 1)
    assert message in errors and not (tmp_path / "out").exists()


def test_an_accelerator_without_its_extra_gets_the_command(run, video, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setattr("sva_jax.cli.startup._NVIDIA_DRIVER", video)
    monkeypatch.setattr("jax.default_backend", lambda: "cpu")
    code, _, errors = run("predict", video, "--model", "demo")
    assert code == 0 and "pip install 'sva_jax[cuda]'" in errors

    monkeypatch.setenv("JAX_PLATFORMS", "tpu")
    monkeypatch.setattr("jax.default_backend", Mock(side_effect=RuntimeError("No libtpu")))
    code, _, errors = run("predict", video, "--model", "demo")
    assert code == 1 and errors.startswith("Error: No libtpu. Install the tpu extra: pip install")


@given(st.integers(0, 255), st.sampled_from(["{}/255", " {} / 255 ", "{}.0/255"]))
def test_eps_as_a_fraction_or_a_decimal(levels, form):
    assert parse_eps(form.format(levels)) == levels / 255
    assert parse_eps(repr(levels / 256)) == levels / 256


@given(st.text() | st.floats().map(str))
def test_eps_is_in_range_or_refused(text):
    try:
        assert 0 <= parse_eps(text) <= 1
    except ValueError as error:
        assert "eps" in str(error)


def test_classes_by_any_spelling_or_by_number():
    names = ("skiing (not slalom)", "playing cello", "7", "跳舞")
    found = [
        find_class(name, names)
        for name in ("Skiing_-not_slalom-", "PlayingCello", "7", "跳舞", "1")
    ]
    assert found == [0, 1, 2, 3, 1]


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import sva_jax.cli.main", {"jax", "numpy", "av", "matplotlib"}),
        (
            "import sva_jax as s; s.search_and_attack, s.load_model('demo', 'random')",
            {"av", "matplotlib", "pooch", "typer", "torch", "platformdirs"},
        ),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, absent):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not absent & set(loaded.stdout.split())


def test_imports_run_one_way():
    package = Path(sva.__file__).parent
    order = ["cli", "evaluation", "reporting", "training", "video_attack", "runs", "datasets"]
    order += ["video", "models", "defences", "engine", "methods", "rewrite", "core"]
    assert sorted(order) == sorted(path.parent.name for path in package.glob("*/__init__.py"))
    for place, folder in enumerate(order):
        source = "".join(path.read_text("utf-8") for path in (package / folder).rglob("*.py"))
        assert not set(re.findall(r"(?:from|import) sva_jax\.(\w+)", source)) & set(order[:place])


def test_the_type_stub_lists_the_public_names():
    stub = (Path(sva.__file__).parent / "__init__.pyi").read_text()
    assert sorted(re.findall(r" as (\w+)", stub)) == sorted(sva.__all__)
    assert all(getattr(sva, name).__name__ == name for name in sva.__all__)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_two_frames_fool_real_i3d(run, real_clips, i3d_checkpoint, tmp_path):
    video = real_clips / "ucf101/ThrowDiscus/v_ThrowDiscus_g02_c04.avi"
    model = ("--model", "i3d", "--weights", i3d_checkpoint)
    assert (
        run(
            "attack", video, *model, "--frames", 2, "--label", "throwing discus", "--out", tmp_path
        )[0]
        == 0
    )
    record = record_in(tmp_path / video.stem)
    assert record["success"] and len(record["frames"]) == 2
    output = run("predict", tmp_path / video.stem / "adversarial.mkv", *model, "--json")[1]
    assert json.loads(output)["class"] == record["adversarial_class"] != "throwing discus"


def test_a_traced_program_is_kept_until_anything_changes(tmp_path, monkeypatch, demo_model):
    monkeypatch.setenv("SVA_CACHE", str(tmp_path))
    traces = []

    def scale(model, x, factor):
        traces.append(1)
        return factor * x

    def scaled(factor, size=2, model=demo_model):
        programs._loaded.clear()  # as in a new process
        return float(programs.call_cached(scale, model, np.ones(size), factor=factor).sum())

    scale.__module__, scale.__qualname__ = "sva_jax.toy", "scale"
    assert (scaled(2), scaled(2), len(traces)) == (4, 4, 1)
    assert (scaled(3), scaled(2, size=3), len(traces)) == (6, 6, 3)
    for path in (tmp_path / "compiled").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert (scaled(2), len(traces)) == (4, 4)
    for bits in (3, 4, 4):
        scaled(2, model=sva.defend(demo_model, sva.BitDepth(bits), differentiable=False))
    assert len(traces) == 6
    device = Mock(device_kind="cpu", memory_stats=lambda: {"bytes_limit": 2**30})
    monkeypatch.setattr("jax.local_devices", lambda: [device])
    assert (scaled(2), scaled(2), len(traces)) == (4, 4, 7)

    monkeypatch.setattr(programs, "_source_digest", lambda: "another release's")
    assert (scaled(2), scaled(2), len(traces)) == (4, 4, 8)
    monkeypatch.setattr("flax.__version__", "99")
    assert (scaled(2), scaled(2), len(traces)) == (4, 4, 9)
    with jax.default_matmul_precision("bfloat16"):
        assert (scaled(2), scaled(2), len(traces)) == (4, 4, 10)

    monkeypatch.setattr(sva, "_imported_at", 0)  # as if the source had been edited since
    assert (scaled(5), scaled(5), len(traces)) == (10, 10, 12)


def test_the_programs_unused_the_longest_make_room(tmp_path, monkeypatch):
    monkeypatch.setenv("SVA_CACHE", str(tmp_path))
    for age, name in enumerate("abc"):
        (path := files.compiled_folder() / name).write_bytes(bytes(10))
        os.utime(path, (100 - age, 100 - age))
    monkeypatch.setattr(files, "MOST_COMPILED_BYTES", 25)
    assert sorted(path.name for path in files.compiled_folder().iterdir()) == ["a", "b"]


@pytest.mark.parametrize("url", ["gs://bucket/run", "S3://bucket"])
def test_a_bucket_is_never_taken_for_a_local_folder(run, video, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    (config := tmp_path / "c.toml").write_text('[data]\nkind = "motions"')
    commands = [
        ("attack", video),
        ("evaluate", config),
        ("finetune", config),
        ("convert", "random"),
    ]
    outcomes = [run(*command, "--out", url) for command in [*commands, ("report", tmp_path)]]
    monkeypatch.setenv("SVA_CACHE", url)
    for code, _, errors in [*outcomes, run("predict", video, "--model", "demo")]:
        assert code == 1 and f"{url} is a URL" in errors and "Mount the bucket" in errors
    assert set(tmp_path.iterdir()) == {video, config}


def breaks_on(is_broken):
    def after(params, clips):
        logits = TOY.apply_fn(params, clips)
        return jnp.where(is_broken(clips), jnp.nan, logits)

    return dataclasses.replace(TOY, apply_fn=after)


TOY = toys.reads_videos(toys.perceptron())


@pytest.mark.slow
def test_logits_that_are_not_finite_are_no_prediction_and_no_survival(run, tmp_path, monkeypatch):
    sva.write_clip(video := tmp_path / "a/v.mkv", np.full(toys.SHAPE, 128, np.uint8))
    always, once_changed = breaks_on(lambda x: True), breaks_on(lambda x: jnp.ptp(x) > 0)
    monkeypatch.setitem(sys.modules, "own", Mock(always=lambda: always, later=lambda: once_changed))
    for command in (
        ["predict", video, "--json"],
        ["attack", video, "--frames", 1, "--out", tmp_path],
    ):
        code, output, errors = run(*command, "--model", "own:always")
        assert (code, output) == (1, "") and "NaN or infinite logits" in errors

    options = "--model", "own:later", "--method", "mog+fgsm", "--frames", 1
    assert "inconclusive" in run("attack", video, *options, "--out", tmp_path / "one")[1]
    assert "NaN" not in (tmp_path / "one/v/result.json").read_text()
    assert record_in(tmp_path / "one/v")["adversarial_class"] is None

    shutil.rmtree(tmp_path / "one")
    models = {"always": always, "later": once_changed}
    out = sva.evaluate(
        data=tmp_path, classifiers=models, methods="mog+fgsm", frames=1, out=tmp_path / ".run"
    )
    assert [record["adversarial_rank"] for record in toys.records(out)] == [None, None]
    for tally in sva.write_report(out)[0].tallies.values():
        assert (tally.counts["flagged"], tally.counts["attacked_top5"]) == (1, 0)


def test_no_program_with_a_users_code_in_it_is_kept(tmp_path, monkeypatch, demo_model):
    monkeypatch.setenv("SVA_CACHE", str(tmp_path))

    @dataclasses.dataclass(frozen=True)
    class OwnAttack(sva.FGSM):
        pass

    def probe(model, **options):
        return np.zeros(1)

    programs.call_cached(probe, demo_model)
    probe.__module__ = "sva_jax.toy"
    programs.call_cached(probe, demo_model)  # a closure
    probe.__qualname__ = "probe"

    class OwnNetwork(type(demo_model.apply_fn.module)):
        pass

    inside = dataclasses.replace(demo_model.apply_fn, module=OwnNetwork())
    programs.call_cached(probe, dataclasses.replace(demo_model, apply_fn=inside))
    programs.call_cached(probe, sva.Classifier(lambda params, clips: clips, None))
    programs.call_cached(probe, sva.defend(demo_model, lambda clip: clip, differentiable=True))
    programs.call_cached(probe, demo_model, loss=lambda logits, label: logits[label])
    programs.call_cached(probe, demo_model, settings=[(sva.Method(sva.Uniform(), OwnAttack()), 1)])
    assert not list(tmp_path.iterdir())
    programs.call_cached(probe, demo_model, settings=[(sva.Auto(), 1)], loss=sva.log_odds)
    assert len(list(tmp_path.rglob("traced-*"))) == 1
