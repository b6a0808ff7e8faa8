"""Attacks on a video's own pixels, and what is left of attacks after compression and transfer."""

import csv
import dataclasses
import json
from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.datasets.motions import draw_motions
from sva_jax.rewrite import editable
from sva_jax.video import decoding
from sva_jax.video.clips import sample_clips
from sva_jax.video.sampling import Footage
from sva_jax.video_attack.source import Source
from tests import toys
from tests.toys import KEY, records
from tests.video import recording

SPEC = sva.ClipSpec(num_frames=6, stride=2, resize=5, crop=4)
MODEL = dataclasses.replace(toys.reads_videos(toys.perceptron()), spec=SPEC)
OTHER = dataclasses.replace(MODEL, spec=dataclasses.replace(SPEC, stride=1))


def noise(length, height=11, width=14, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (length, height, width, 3), np.uint8)


def decoded(path):
    return np.stack([picture.pixels for picture in decoding.pictures(path)])


@settings(max_examples=10)
@given(st.integers(1, 15), st.integers(3, 40), st.integers(3, 40), st.booleans())
def test_the_source_model_sees_what_read_clip_gives(length, height, width, antialias):
    spec = dataclasses.replace(SPEC, antialias=antialias)
    sampled = Footage.of(noise(length, height, width)).sample(spec, keep_pictures=True)
    source = Source(MODEL, sampled)
    front = dataclasses.replace(source.model.apply_fn, inner=lambda params, clips: clips[0])
    seen = 255 * front(source.model.params, source.frames[None] / np.float32(255))
    assert len(source.frames) == len(set(sampled.source_frames))
    assert np.abs(seen - sampled.clip).max() < 1.001  # an exact half may round either way
    assert np.mean(np.abs(seen - sampled.clip) > 0.01) < 0.25


@pytest.mark.parametrize(("length", "method"), [(17, "auto"), (4, "fri-g+pgd"), (1, "mog+pgd")])
def test_only_n_source_frames_change_and_the_file_gives_the_result(tmp_path, length, method):
    sva.write_clip(path := tmp_path / "v.mkv", clean := noise(length), frame_rate=30000 / 1001)
    attacked = sva.attack_video(MODEL, path, KEY, num_frames=2, eps=30 / 255, method=method)
    attacked.write(saved := tmp_path / "attacked.mkv")

    change = np.abs(decoded(saved).astype(int) - clean).max(axis=(1, 2, 3))
    assert np.flatnonzero(change).tolist() == sorted(attacked.source_frames)
    assert (len(attacked.source_frames), change.max()) == (min(2, length), 30)
    again, result = sample_clips(saved, [SPEC])[0], attacked.result
    assert again.footage.timing.frame_rate == pytest.approx(30000 / 1001, rel=2e-3)
    assert (again.clip == result.adversarial).all() and result.success
    assert (result.mask == np.isin(again.source_frames, attacked.source_frames)).all()
    np.testing.assert_allclose(result.logits, MODEL(again.clip[None])[0], atol=1e-5)
    assert (attacked.read_clip(OTHER.spec) == sva.read_clip(saved, OTHER.spec)).all()


@settings(max_examples=40)
@given(
    st.sampled_from([29.9996, 30000 / 1001, 14.99, 16, 2400]) | st.floats(1, 240),
    st.sampled_from([0, 0.1, 0.9]),
    st.integers(12, 70),
    st.sampled_from([Fraction(1), Fraction(64, 45)]),
    st.sampled_from([".mkv", ".mp4", ".avi"]),
)
def test_a_saved_video_keeps_its_timing_and_gives_the_reported_logits(
    tmp_path, rate, jitter, length, aspect, suffix
):
    model = dataclasses.replace(MODEL, spec=dataclasses.replace(SPEC, frame_rate=15))
    rate = Fraction(rate).limit_denominator(2500)
    steps = np.arange(length) + np.random.default_rng(length).uniform(0, jitter, length)
    stamps = np.unique((1000 * steps / float(rate)).round()) if jitter else None
    frames = noise(length if stamps is None else len(stamps), 12, 14)
    options = {"rate": rate, "stamps": stamps, "sample_aspect_ratio": aspect}
    path = recording.record(tmp_path / "v.mp4", frames, "libx264", **options)
    attacked = sva.attack_video(model, path, KEY, num_frames=1, eps=0.2, method="uniform+fgsm")
    attacked.write(saved := tmp_path / f"attacked{suffix if rate < 1000 else '.mkv'}")

    again = sample_clips(saved, [model.spec])[0]
    assert np.array_equal(again.footage.timing.times, attacked.sampled.footage.timing.times)
    assert np.array_equal(model(again.clip[None])[0], attacked.result.logits)


def test_editing_a_frame_that_is_sampled_twice_keeps_the_cone_exact():
    frames = draw_motions(sva.ClipSpec(num_frames=20, resize=20, crop=20), 1)[0][0]
    spec = sva.ClipSpec(num_frames=32, resize=8, crop=8)
    source = Source(toys.convolutional(), Footage.of(frames).sample(spec, keep_pictures=True))
    clean, new = source.frames / np.float32(255), noise(1, 32, 32) / np.float32(255)

    @jax.jit
    def both(model, clean):
        edited = editable(model.forward, clean, 1)(clean)(np.array([7]), new)
        return edited, model.forward(clean.at[7].set(new[0]))

    assert toys.relative_error(*both(source.model, clean)) < 1e-4


def test_the_command_saves_the_whole_video(run, tmp_path, monkeypatch):
    (tmp_path / "my_toys.py").write_text(f"from {__name__} import MODEL\ndef make(): return MODEL")
    monkeypatch.chdir(tmp_path)
    sva.write_clip("v.mkv", clean := noise(17))
    options = "--model", "my_toys:make", "--frames", 2, "--eps", "30/255", "--out", "out"
    assert run("attack", "v.mkv", "--whole-video", *options)[0] == 0
    record = json.loads((tmp_path / "out/v/result.json").read_text())
    change = np.abs(decoded(tmp_path / "out/v/adversarial.mkv").astype(int) - clean)
    assert np.flatnonzero(change.any(axis=(1, 2, 3))).tolist() == sorted(record["source_frames"])
    assert record["largest_change_in_levels"] == change.max() == 30
    predicted = json.loads(run("predict", "out/v/adversarial.mkv", *options[:2], "--json")[1])
    assert predicted["class"] == record["adversarial_class"] != record["clean_class"]


@pytest.mark.parametrize("size", [(32, 32), (31, 33)])
def test_a_higher_crf_loses_more_and_repeats_exactly(size):
    clip = draw_motions(sva.ClipSpec(num_frames=8, resize=40, crop=40), 1)[0][0]
    clip = clip[:, : size[0], : size[1]]
    low, high = (np.abs(sva.compress(clip, crf).astype(int) - clip).mean() for crf in (10, 45))
    assert 0 < low < 8 and low < high
    assert (sva.compress(clip, 23) == sva.compress(clip, 23)).all()
    with pytest.raises(ValueError, match="from 0 to 51"):
        sva.compress(clip, 52)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    root = tmp_path_factory.mktemp("videos")
    for seed in range(6):
        clip = Footage.of(frames := noise(13, seed=seed)).sample(SPEC).clip
        sva.write_clip(root / "abcde"[MODEL(clip[None]).argmax()] / f"{seed}.mkv", frames)
    return root


def rank(model, clip, record):
    logits = np.asarray(model(clip[None]))[0]
    return (logits >= logits[record["label"]]).sum()


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize("whole_video", [True, False])
def test_evaluation_judges_the_saved_result_after_compression_and_transfer(
    videos, tmp_path, whole_video
):
    other = OTHER if whole_video else sva.defend(MODEL, sva.TemporalSmoothing())
    options = {"methods": "auto", "frames": 3, "eps": "24/255", "top5": False, "save_clips": True}
    sva.evaluate(
        out=tmp_path,
        data=videos,
        classifiers={"one": MODEL, "other": other},
        models=["one", {"name": "other", "attack": False}],
        **{"crf": [5, 51], "transfer": True, "whole_video": whole_video, **options},
    )
    saved = records(tmp_path)
    assert [record["gradient_passes"] for record in saved] == [sva.Auto().effort] * 6
    for record in saved:
        files = {"clean": videos / record["video"], "adversarial": tmp_path / record["clip"]}
        for when, path in files.items():
            expected = rank(other, sva.read_clip(path, other.spec), record)
            assert record["transfer"][0][f"{when}_rank"] == expected
            frames = decoded(path) if whole_video else sva.read_clip(path, SPEC)
            for verdict in record["compressed"]:
                clip = Footage.of(sva.compress(frames, verdict["crf"])).sample(SPEC).clip
                assert verdict[f"{when}_rank"] == rank(MODEL, clip, record)

    sva.write_report(tmp_path)
    for name, column, values in [
        ("compression", "crf", ["", "5", "5", "51", "51"]),
        ("transfer", "judge", ["one", "other"]),
    ]:
        rows = list(csv.DictReader((tmp_path / f"report/{name}.csv").read_text().splitlines()))
        assert [row[column] for row in rows] == values
        assert len({(row["fooled"], row["began_correct"]) for row in rows}) > 1
    assert "<th>On other</th>" in (tmp_path / "report/report.html").read_text()


@pytest.mark.slow
def test_an_encoder_before_a_judge_meets_the_whole_video(videos, tmp_path):
    models = ["one", {"name": "one", "defence": "H264(crf=40)", "attack": False}]
    options = {"methods": "mog+fgsm", "frames": 1, "transfer": True, "save_clips": True}
    sva.evaluate(out=tmp_path, data=videos, classifiers={"one": MODEL}, models=models, **options)
    for record in records(tmp_path):
        clip = Footage.of(sva.compress(decoded(tmp_path / record["clip"]), 40)).sample(SPEC).clip
        assert record["transfer"][0]["adversarial_rank"] == rank(MODEL, clip, record)


def test_a_config_names_a_defence_and_a_resumed_run_must_keep_it(videos, tmp_path):
    def evaluate(defence):
        models = [{"name": "toy", "defence": defence, "title": "defended"}]
        options = {"models": models, "methods": "mog+fgsm", "frames": 1}
        return sva.evaluate(out=tmp_path, data=videos, classifiers={"toy": MODEL}, **options)

    for record in records(evaluate({"kind": "bit_depth", "bits": 1})):
        clip = sva.read_clip(videos / record["video"], SPEC)
        assert record["clean_prediction"] == MODEL(np.float32(clip[None] > 127)).argmax()
    with pytest.raises(FileExistsError, match="other models"):
        evaluate("BitDepth")
    with pytest.raises(ValueError, match="Known kinds: ") as error:
        evaluate("blur")
    listed = str(error.value).partition("Known kinds: ")[2].rstrip(".").split(", ")
    assert sorted(listed) == ["BitDepth", "GaussianNoise", "H264", "TemporalSmoothing"]


@pytest.mark.exhaustive
@pytest.mark.slow
def test_every_awkward_video_reads_back_as_it_was_attacked(real_clips, tmp_path):
    model = dataclasses.replace(MODEL, spec=dataclasses.replace(SPEC, frame_rate=15))
    for row in csv.DictReader((real_clips / "awkward/index.csv").read_text().splitlines()):
        path = real_clips / "awkward" / next(iter(row.values()))
        if row["frames"].isdigit() and 0 < int(row["frames"]) < 100:
            attacked = sva.attack_video(model, path, KEY, num_frames=1, method="mog+fgsm")
            attacked.write(tmp_path / "v.mkv")
            again = sample_clips(tmp_path / "v.mkv", [model.spec])[0]
            assert again.footage.length == int(row["frames"]), path.name
            assert (again.clip == attacked.result.adversarial).all(), path.name


def test_behind_h264_the_whole_video_is_compressed_in_every_pass_and_in_the_verdict(tmp_path):
    sva.write_clip(path := tmp_path / "v.mkv", noise(14, 16, 16) // 4 + 96)
    defended, options = sva.defend(MODEL, sva.H264(crf=20)), {"num_frames": 2, "eps": 30 / 255}
    attacked = sva.attack_video(defended, path, KEY, method="mog+pgd", **options)
    expected = MODEL(attacked.read_clip(SPEC, crf=20)[None])[0]
    np.testing.assert_allclose(attacked.result.logits, expected, atol=1e-5)
    label = attacked.result.clean_logits.argmax()
    assert sva.log_odds(expected, label) > 1 + sva.log_odds(attacked.result.clean_logits, label)

    source = Source(defended, attacked.sampled)
    np.testing.assert_allclose(source.model(source.frames[None])[0], source.clean_logits, atol=0.1)
    assert np.abs(source.clean_logits - MODEL(attacked.sampled.clip[None])).max() > 0.1
