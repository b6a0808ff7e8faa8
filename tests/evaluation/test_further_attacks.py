"""Top-5, the fewest frames, unaware and aware attacks, and models without a gradient."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import sva_jax as sva
from sva_jax.evaluation.config import load_config
from sva_jax.evaluation.plan import make_plan
from sva_jax.reporting.sections import sections
from sva_jax.reporting.summary import summarise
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
        tmp_path / "v", tmp_path / "run", model, methods=sva.Auto(10), eps=["2/255", "24/255"]
    )
    assert all(("top5" in r) == (1 < r["adversarial_rank"] <= 5) for r in found)
    second = [record["top5"] for record in found if "top5" in record]
    assert {one["success"] for one in second} == {True, False}
    assert all(one["success"] == (one["adversarial_rank"] > 5) for one in second)
    assert all(r["gradient_passes"] < 10 for r in found if r["adversarial_rank"] > 5)
    left = sum(r["adversarial_rank"] <= 5 for r in found) - sum(one["success"] for one in second)
    (run,) = summarise([tmp_path / "run"])
    assert sum(tally.counts["attacked_top5"] for tally in run.tallies.values()) == left


@pytest.mark.exhaustive
@pytest.mark.slow
def test_the_fewest_frames_are_saved_and_fool_the_model(videos, tmp_path):
    options = {"methods": ["auto", "mog+fgsm"], "frames": ["Fewest", 1]}
    config = load_config({"data": {"root": videos}, "models": "toy", **options})
    found = [setting.key[1:3] for setting in make_plan(config, {"toy": TOY}, {}).settings]
    assert found == [("auto", 1), ("mog+fgsm", 1), ("auto, fewest frames", 6)]

    found = evaluate(videos, tmp_path, methods="auto", frames="fewest", save_clips=True)
    for record in found:
        paths = videos / record["video"], tmp_path / record["clip"]
        clean, attacked = (sva.read_clip(path, TOY.spec) for path in paths)
        assert (clean != attacked).any(axis=(1, 2, 3)).sum() == len(record["frames"])
        assert (TOY(attacked[None]).argmax() != record["label"]) == record["success"]
    assert len({len(record["frames"]) for record in found}) > 1
    sva.write_report(tmp_path)
    assert (tmp_path / "report/frames_needed.pdf").exists()
    with pytest.raises(ValueError, match="Only the methods auto"):
        evaluate(videos, tmp_path, frames="fewest")


@pytest.mark.slow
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
def test_the_aware_attack_stands_beside_the_unaware_one(videos, tmp_path):
    found = evaluate(videos, tmp_path, crf=5, eps="24/255", batch_size=6)
    clips = np.stack([sva.read_clip(videos / record["video"], TOY.spec) for record in found])
    labels, options = [record["label"] for record in found], {"num_frames": 2, "eps": 24 / 255}
    behind = sva.defend(TOY, sva.H264(5))
    result = sva.search_and_attack(behind, clips, labels, toys.KEY, method="mog+fgsm", **options)
    aware = [record["compressed"][0]["aware"] for record in found]
    assert [one["success"] for one in aware] == result.success.tolist()
    assert [one["frames"] for one in aware] == result.frames.tolist()
    assert result.frames.tolist() != [record["frames"] for record in found]
    assert list(map(str, summarise([tmp_path])[0].worst)) == ["toy", "toy after H.264, CRF 5"]


def without_gradient():
    def on_the_host(logits):
        return jax.pure_callback(np.asarray, logits, logits, vmap_method="sequential")

    return toys.reads_videos(toys.wrapped(TOY, after=on_the_host))


@pytest.mark.slow
def test_a_model_without_a_gradient_is_attacked_by_queries(videos, tmp_path):
    found = evaluate(videos, tmp_path, without_gradient(), methods="square", eps="32/255")
    assert all(r["route"] == "queries" and r["queries"] > 0 and r["success"] for r in found)
    (row,) = sections(*summarise([tmp_path]))["report"].figures
    assert (row["routes"], row["queries"]) == ("queries 6", np.mean([r["queries"] for r in found]))


@pytest.mark.slow
@pytest.mark.parametrize("fault", [{"after": jax.nn.softmax}, {"before": jax.lax.stop_gradient}])
def test_a_softmax_or_a_stopped_gradient_is_attacked(videos, tmp_path, fault):
    model = toys.reads_videos(toys.wrapped(TOY, **fault))
    found = evaluate(videos, tmp_path, model, eps="32/255")
    assert [(r["outcome"], r["route"]) for r in found] == [("fooled", "twin")] * 6


@pytest.mark.slow
def test_one_draw_of_a_random_model_decides_nothing(videos, tmp_path):
    def erratic(params, clips, key):  # wrong on a fifth of its draws
        logits = TOY.apply_fn(params, clips)
        return logits * (1 - 2 * jax.random.bernoulli(key, 0.2))

    models = {"toy": TOY, "erratic": dataclasses.replace(TOY, apply_fn=erratic, random=True)}
    options = {"methods": "mog+fgsm", "frames": 1, "eps": 0, "transfer": True, "batch_size": 3}
    options["models"] = ["toy", {"name": "erratic", "attack": False}]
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
