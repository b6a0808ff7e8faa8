"""Top-5, the fewest frames, unaware and aware attacks, and models without a gradient."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import sva_jax as sva
from tests import toys

TOY = toys.reads_videos(toys.perceptron())


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return toys.video_folder(tmp_path_factory.mktemp("videos"), 6)


def evaluate(videos, out, model=TOY, **options):
    options = {"methods": "mog+fgsm", "frames": 2, "eps": "8/255", "batch_size": 3, **options}
    return sva.read_records(
        sva.evaluate(out=out, data=videos, classifiers={"toy": model}, **options)
    )


@pytest.mark.slow
def test_top_5_is_attacked_only_where_top_1_fell_and_it_did_not(tmp_path):
    names = tuple("abcdefghij")
    model = dataclasses.replace(toys.reads_videos(toys.linear()), class_names=names)
    model = dataclasses.replace(model, params=toys.linear(classes=10).params)
    clips = toys.clips(batch=9, dtype=np.uint8)
    for number, label in enumerate(model(clips).argmax(-1)):
        sva.write_clip(tmp_path / "v" / names[label] / f"{number}.mkv", clips[number])
    found = evaluate(
        tmp_path / "v", tmp_path / "run", model, methods="auto", eps=["2/255", "24/255"]
    )
    assert all(("top5" in r) == (1 < r["adversarial_rank"] <= 5) for r in found)
    second = [record["top5"] for record in found if "top5" in record]
    assert {one["success"] for one in second} == {True, False}
    assert all(one["success"] == (one["adversarial_rank"] > 5) for one in second)
    assert all(r["gradient_passes"] < 10 for r in found if r["adversarial_rank"] > 5)
    left = sum(r["adversarial_rank"] <= 5 for r in found) - sum(one["success"] for one in second)
    (run,) = sva.write_report(tmp_path / "run")
    assert sum(tally.counts["attacked_top5"] for tally in run.tallies.values()) == left


@pytest.mark.slow
def test_the_fewest_frames_are_the_librarys(videos, tmp_path):
    found = evaluate(videos, tmp_path, methods=["auto", "mog+fgsm"], frames=["Fewest", 1])
    fewest = [record for record in found if record["method"] == "auto, fewest frames"]
    assert (len(found), len(fewest)) == (18, 6)
    clips = np.stack([sva.read_clip(videos / record["video"], TOY.spec) for record in fewest])
    result = sva.fewest_frames(TOY, clips, TOY(clips).argmax(-1), toys.KEY, eps=8 / 255)
    assert [len(record["frames"]) for record in fewest] == result.num_frames.tolist()
    with pytest.raises(ValueError, match="Only the methods auto"):
        evaluate(videos, tmp_path, frames="fewest")


def test_the_unaware_attack_is_the_bare_models_whether_or_not_that_is_in_the_run(videos, tmp_path):
    defence = sva.TemporalSmoothing()
    both = evaluate(videos, tmp_path / "a", defences=[defence], save_clips=True)
    alone = evaluate(videos, tmp_path / "b", defended := sva.defend(TOY, defence))
    bare = {record["video"]: record for record in both if record["model"] == "toy"}
    behind = {record["video"]: record["unaware"] for record in both if record["model"] != "toy"}
    assert behind == {record["video"]: record["unaware"] for record in alone}
    for video, record in bare.items():
        logits = defended(sva.read_clip(tmp_path / "a" / record["clip"], TOY.spec)[None])[0]
        assert behind[video]["frames"] == record["frames"] and "unaware" not in record
        assert behind[video]["adversarial_rank"] == (logits >= logits[record["label"]]).sum()


@pytest.mark.slow
def test_the_aware_attack_stands_beside_the_unaware_one(tmp_path):
    options = {"data": {"kind": "motions", "count": 8}, "models": "demo", "top5": False}
    sva.evaluate(**options, methods=sva.Auto(12), frames=4, eps="4/255", crf=23, out=tmp_path)
    (run,) = sva.write_report(tmp_path)
    fooled = {t.kind: tally.counts["fooled"] for t, tally in run.trials.items() if t.victim.crf}
    assert fooled["direct"] > fooled["unaware"]
    assert list(map(str, run.worst)) == ["demo", "demo after H.264, CRF 23"]
    assert ",23,aware," in (tmp_path / "report/compression.csv").read_text()


def without_gradient():
    def on_the_host(logits):
        return jax.pure_callback(np.asarray, logits, logits, vmap_method="sequential")

    return toys.reads_videos(toys.wrapped(TOY, after=on_the_host))


@pytest.mark.parametrize("method", ["square", pytest.param("auto", marks=pytest.mark.slow)])
def test_a_model_without_a_gradient_is_attacked_by_queries(videos, tmp_path, method):
    found = evaluate(videos, tmp_path, without_gradient(), methods=method, eps="32/255")
    assert all(r["route"] == "queries" and r["queries"] > 0 and r["success"] for r in found)
    sva.write_report(tmp_path)
    assert "| queries 6 |" in (tmp_path / "report/report.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("fault", [{"after": jax.nn.softmax}, {"before": jax.lax.stop_gradient}])
def test_a_softmax_or_a_stopped_gradient_is_attacked(videos, tmp_path, fault):
    model = toys.reads_videos(toys.wrapped(TOY, **fault))
    found = evaluate(videos, tmp_path, model, methods="auto", eps="32/255")
    assert [record["outcome"] for record in found] == ["fooled"] * 6


@pytest.mark.slow
def test_one_draw_of_a_random_model_decides_nothing(videos, tmp_path):
    def erratic(params, clips, key):  # wrong on a fifth of its draws
        logits = TOY.apply_fn(params, clips)
        return logits * (1 - 2 * jax.random.bernoulli(key, 0.2))

    models = {"toy": TOY, "erratic": dataclasses.replace(TOY, apply_fn=erratic, random=True)}
    options = {"methods": "mog+fgsm", "frames": [1, 2, 3], "eps": 0, "transfer": True}
    found = sva.read_records(sva.evaluate(data=videos, classifiers=models, out=tmp_path, **options))
    assert {(one["clean_rank"], one["success"]) for r in found for one in [r, *r["transfer"]]} == {
        (1, False)
    }


@pytest.mark.slow
def test_the_command_attacks_by_queries(run, videos, tmp_path, monkeypatch):
    video, name = min(videos.glob("*/*")), f"{__name__}:without_gradient"
    options = "--model", name, "--frames", 2, "--eps", "32/255", "--top-k", 2, "--out", tmp_path
    code, output, _ = run("attack", video, *options)
    record = json.loads((tmp_path / video.stem / "result.json").read_text())
    assert code == 0 and f"{record['queries']} queries" in output
    assert record["route"] == "queries" and record["success"] and record["adversarial_rank"] > 2
