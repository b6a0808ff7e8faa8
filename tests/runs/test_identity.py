"""A record belongs to a video's content and a model's behaviour, not to their names."""

import dataclasses
import json
import os
import shutil

import pytest

import sva_jax as sva
from sva_jax.datasets import contents
from sva_jax.evaluation import finished
from sva_jax.runs import identity
from tests import toys
from tests.toys import records

TOY = toys.reads_videos(toys.perceptron())


def evaluate(videos, out, model=TOY, **options):
    options = {"methods": "mog+fgsm", "frames": 1, "batch_size": 2, **options}
    return sva.evaluate(out=out, data=videos, classifiers={"toy": model}, **options)


@pytest.fixture
def videos(tmp_path):
    return toys.video_folder(tmp_path / "videos", 6)


def keep(folder, lines):
    path = folder / "records-000.jsonl"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[lines]))


def test_other_videos_of_the_same_names_neither_resume_nor_merge(videos, tmp_path):
    noisy = toys.with_noise(videos, tmp_path / "noisy")
    clean_run, noisy_run = evaluate(videos, tmp_path / "a"), evaluate(noisy, tmp_path / "b")
    assert len(sva.write_report(clean_run, noisy_run)) == 2
    keep(clean_run, slice(3))
    keep(noisy_run, slice(3, None))
    assert len(sva.write_report(clean_run, noisy_run)) == 2
    with pytest.raises(FileExistsError, match="other videos by these names"):
        evaluate(noisy, clean_run)
    assert len(records(clean_run)) == 3


def test_runs_without_contents_are_told_apart_by_their_answers(videos, tmp_path):
    runs = [
        evaluate(v, tmp_path / f"of_{v.name}")
        for v in (videos, toys.with_noise(videos, tmp_path / "n"))
    ]
    for run in runs:
        manifest = json.loads((run / "run.json").read_text())
        (run / "run.json").write_text(json.dumps(manifest | {"contents": []}))
        lines = [json.dumps(record | {"content": ""}) + "\n" for record in records(run)]
        (run / "records-000.jsonl").write_text("".join(lines))
    assert len(sva.write_report(*runs, shutil.copytree(runs[0], tmp_path / "copy"))) == 2


def test_one_changed_byte_is_noticed_though_size_and_date_are_kept(videos, tmp_path):
    name = records(run := evaluate(videos, tmp_path / "run"))[3]["video"]
    before, content = (videos / name).stat(), bytearray((videos / name).read_bytes())
    content[-40] ^= 1
    (videos / name).write_bytes(content)
    os.utime(videos / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(FileExistsError, match=rf"by these names: {name}\. "):
        evaluate(videos, run)


def test_a_broken_video_may_be_mended(videos, tmp_path):
    content = (path := min(videos.glob("*/*"))).read_bytes()
    path.write_bytes(content[:99])
    assert len(records(evaluate(videos, tmp_path / "run", on_warning=print))) == 5
    path.write_bytes(content)
    assert len(records(evaluate(videos, tmp_path / "run"))) == 6


def test_resuming_reads_only_a_few_videos(videos, tmp_path, monkeypatch):
    run, read, content_of = evaluate(videos, tmp_path / "run"), [], contents.content_of
    monkeypatch.setattr(contents, "content_of", lambda video: read.append(1) or content_of(video))
    monkeypatch.setattr(identity, "_HASHED_VIDEOS", 1)
    monkeypatch.setattr(finished, "_MOST_READ_AGAIN", 2)
    evaluate(videos, run)
    assert len(read) == 1
    evaluate(shutil.copytree(videos, tmp_path / "moved"), run)
    assert len(read) == 1 + 1 + 2 and len(records(run)) == 6


def test_weights_outside_params_count(videos, tmp_path):
    def scaled(factor):
        return dataclasses.replace(
            TOY, apply_fn=lambda _, x: factor * TOY.apply_fn(TOY.params, x), params=None
        )

    first = evaluate(videos, tmp_path / "a", scaled(1.0))
    evaluate(videos, first, scaled(1.0))
    with pytest.raises(FileExistsError, match="other models"):
        evaluate(videos, first, scaled(1.01))


def test_a_key_or_field_that_an_earlier_run_lacks_is_its_default():
    pgd, spec = sva.PGD().to_dict(), dataclasses.asdict(sva.ClipSpec())
    earlier = {"methods": [{"kind": "PGD"}], "model": {"spec": {"crop": 224}}}
    now = {"methods": [pgd], "model": {"spec": spec}, "new": 1}
    assert identity.differences(earlier, now, {"new": 1}) == []
    now = {"methods": [pgd | {"steps": 9}], "model": {"spec": spec | {"stride": 9}}, "new": 2}
    assert sorted(identity.differences(earlier, now, {"new": 1})) == ["methods", "model", "new"]
