"""A run gains methods, N, eps, models and clips, and computes only what it lacks."""

import shutil

import pytest

import sva_jax as sva
from sva_jax.evaluation.sweeping import Sweeper
from sva_jax.reporting.summary import summarise
from tests import toys

TOY, OTHER = (toys.reads_videos(toys.perceptron(seed)) for seed in (0, 2))
START = {"methods": "mog+fgsm", "frames": 1, "eps": "8/255", "limit": 3, "batch_size": 2}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    return toys.video_folder(tmp_path_factory.mktemp("videos"), 6)


def evaluate(videos, out, models=None, **options):
    return sva.evaluate(out=out, data=videos, classifiers=models or {"toy": TOY}, **START | options)


def by_place(folder):
    records = sva.read_records(folder)
    assert len(records) == len(toys.records(folder))  # none is stored twice
    keys = "video", "model", "method", "num_frames", "eps"
    return {tuple(map(record.get, keys)): record | {"run": None} for record in records}


@pytest.fixture
def attacks(monkeypatch):
    """The (model, video) of each clip that goes to the engine."""
    made, sweep = [], Sweeper._sweep

    def counted(self, task, title, model, clips, batch, is_needed):
        made.extend({(task.model, loaded.position) for loaded in batch})
        return sweep(self, task, title, model, clips, batch, is_needed)

    monkeypatch.setattr(Sweeper, "_sweep", counted)
    return made


@pytest.mark.parametrize(
    "more",
    [
        {"methods": ["uniform+fgsm", "mog+fgsm"]},
        {"frames": [2, 1]},
        {"eps": ["4/255", "8/255"]},
        {"models": {"other": OTHER, "toy": TOY}},
        {"limit": 6},
    ],
    ids=lambda more: next(iter(more)),
)
def test_a_grown_run_is_the_run_made_at_once(videos, tmp_path, attacks, more):
    earlier = (evaluate(videos, tmp_path / "a") / "records-000.jsonl").read_bytes()
    attacks.clear()
    progress = []
    evaluate(videos, tmp_path / "a", on_progress=lambda *counts: progress.append(counts), **more)
    assert len(attacks) == 3 and (progress[0], progress[-1]) == ((3, 6), (6, 6))
    assert (tmp_path / "a/records-000.jsonl").read_bytes().startswith(earlier)
    assert by_place(tmp_path / "a") == by_place(evaluate(videos, tmp_path / "b", **more))


@pytest.mark.slow
def test_a_clip_that_is_fooled_is_not_attacked_within_a_larger_budget(videos, tmp_path, attacks):
    grid = {"methods": sva.Auto(8), "frames": [2, 1], "eps": ["12/255", "4/255"], "limit": 6}
    found = by_place(evaluate(videos, tmp_path / "a", **grid))
    own = {place: record for place, record in found.items() if not record["inherited"]}
    assert 6 < len(attacks) == len(own) < 24 == len(found)
    for (*series, count, eps), record in found.items():
        smaller = [place for place in own if place[3] <= count and place[4] <= eps]
        sources = sorted(p for p in smaller if list(p[:3]) == series and own[p]["success"])
        assert record["success"] == bool(sources)
        if record["inherited"]:
            budget = dict(zip(["num_frames", "eps"], sources[0][3:], strict=True))
            assert (record["inherited"], record["frames"]) == (budget, own[sources[0]]["frames"])

    evaluate(videos, tmp_path / "b", **grid | {"frames": 1, "eps": "4/255"})
    assert by_place(evaluate(videos, tmp_path / "b", **grid)) == found


def test_a_command_need_not_repeat_what_the_folder_holds(videos, tmp_path, attacks):
    evaluate(videos, tmp_path, limit=6)
    evaluate(videos, tmp_path, {"other": OTHER}, limit=3)
    evaluate(videos, tmp_path, limit=2)
    (run,) = summarise([tmp_path])
    assert len(attacks) == 9 and [t.counts["clips"] for t in run.tallies.values()] == [6, 3]
    assert "missing for 3 videos" in run.warnings[0] and "mog+fgsm on other." in run.warnings[0]


def test_a_command_that_was_stopped_before_any_record_leaves_no_trace(videos, tmp_path):
    def stop(*_):
        raise KeyboardInterrupt

    before = (evaluate(videos, tmp_path) / "run.json").read_text()
    with pytest.raises(KeyboardInterrupt):
        evaluate(videos, tmp_path, {"other": OTHER}, frames=5, limit=6, on_progress=stop)
    assert (evaluate(videos, tmp_path) / "run.json").read_text() == before


def test_a_model_that_joins_a_transfer_judges_the_earlier_attacks(videos, tmp_path, attacks):
    models, options = {"toy": TOY, "other": OTHER}, {"transfer": True, "whole_video": False}
    evaluate(videos, tmp_path / "a", models, **options)
    models["third"] = toys.reads_videos(toys.perceptron(3))
    evaluate(videos, tmp_path / "a", models, **options)
    attacks.clear()
    evaluate(videos, tmp_path / "a", models, **options)
    assert not attacks
    assert by_place(tmp_path / "a") == by_place(evaluate(videos, tmp_path / "b", models, **options))


def test_another_dataset_or_other_labels_are_no_growth(videos, tmp_path):
    name = sva.read_records(run := evaluate(videos, tmp_path / "run", limit=6))[0]["video"]
    (tmp_path / "map.csv").write_text(f"{name[0]},{'b' if name[0] == 'a' else 'a'}")
    with pytest.raises(FileExistsError, match=f"other labels for .*{name}"):
        evaluate({"root": videos, "mapping": tmp_path / "map.csv"}, run, limit=6)
    (shutil.copytree(videos, tmp_path / "fewer") / name).unlink()
    with pytest.raises(FileExistsError, match=f"this dataset lacks: {name}"):
        evaluate(tmp_path / "fewer", run)
