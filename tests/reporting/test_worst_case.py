"""The report's answers, from made-up records whose answers are known."""

import csv
import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.methods.fewest import Fewest
from sva_jax.reporting.headline import HEIGHT, WIDTH, headline
from sva_jax.reporting.sections import sections
from sva_jax.reporting.summary import summarise
from sva_jax.runs.statistics import paired_difference
from sva_jax.runs.store import SettingKey, Store

FEWEST = "auto, fewest frames"


def verdict(letter):
    """Survived, Fooled, Wrong from the start, or Blind."""
    before, after = {"S": (1, 1), "F": (1, 9), "W": (2, 2), "B": (1, 1)}[letter]
    ranks = {"clean_rank": before, "adversarial_rank": after}
    return ranks | {"success": after > 1, "status": int(letter == "B"), "frames": [0]}


def attack(letters, model="a", method="auto", n=1, levels=2, **more):
    """A record for each letter. `more` has a value for each, too."""
    return [
        {"video": f"{video}.mp4", "model": model, "method": method, "num_frames": n}
        | {"eps": levels / 255, "label_class": f"class {video // 2}", "content": f"{video}-"}
        | {"clean_margin": 1, "adversarial_margin": 1, "route": "gradient", "scores": [1, 2] * 4}
        | verdict(letter)
        | {"frames": list(range(n))}
        | {key: values[video] for key, values in more.items()}
        for video, letter in enumerate(letters)
    ]


def judged(model, letters):
    return [[{"model": model, **verdict(letter)}] for letter in letters]


def stored(folder, *attacks, weights="0", **experiment):
    records = [record for one in attacks for record in one]
    models = [v["model"] for record in records for v in [record, *record.get("transfer", ())]]
    model = {"weights_sha256": weights, "classes": 400, "spec": {"num_frames": 8}}
    names = [record["method"] for record in records]
    methods = {n: (Fewest() if n == FEWEST else sva.as_method(n)).to_dict() for n in names}
    experiment = {"seed": 0, "protocol": "", "loss": "", "dtype": "", **experiment}
    manifest = {
        "version": 2,
        "experiment": {"models": dict.fromkeys(models, model), "methods": methods, **experiment},
        "settings": [key._asdict() for key in dict.fromkeys(map(SettingKey.of, records))],
        "videos": list(dict.fromkeys(record["video"] for record in records)),
        **{"dataset": "clips", "hosts": 1, "device": "cpu", "versions": {}},
        **{"missing_before_sampling": [], "unmatched_classes": {}},
    }
    folder.mkdir(exist_ok=True)
    (folder / "run.json").write_text(json.dumps(manifest))
    Store(folder, 0).append("records", records)
    return folder


def figures(section, *folders, keys):
    (run,) = summarise(folders)
    return [tuple(row[key] for key in keys.split()) for row in sections(run)[section].figures]


def test_a_clip_is_robust_only_if_every_attack_fails(tmp_path):
    stored(
        tmp_path,
        attack("FSSSSSSW", unaware=list(map(verdict, "SSFSSSSW"))),
        attack("SFSSSBSW", method="mog+pgd"),
        attack("SSSSBSSS", model="b", transfer=judged("a", "SSSFSSSW")),
    )
    found = figures("worst_case", tmp_path, keys="model robust flagged clips")
    assert found == [("a", 2, 1, 8), ("b", 7, 1, 8)]
    found = figures("transfer", tmp_path, keys="judge fooled decided flagged")
    assert found == [("a", 1, 6, 1), ("b", 0, 7, 1)]


def test_an_attack_counts_within_every_larger_budget_and_no_smaller_one(tmp_path):
    attacks = [attack("FSSS"), attack("SFSS", n=2), attack("SSFS", levels=4)]
    dense = attack("FFFF", method="dense+pgd", frames=[list(range(8))] * 4)
    stored(tmp_path, *attacks, attack("SSSS", n=2, levels=4), dense)
    found = figures("worst_case", tmp_path, keys="num_frames robust")
    assert found == [(1, 3), (2, 2), (8, 0), (1, 2), (2, 1)]


def test_a_model_that_only_judges_has_no_robust_accuracy(tmp_path):
    stored(tmp_path, attack("FF", transfer=judged("judge", "SS")))
    assert figures("worst_case", tmp_path, keys="model") == [("a",)]


def test_a_flag_holds_for_top_5_and_after_compression(tmp_path):
    top5 = [None, verdict("B"), verdict("F"), verdict("S")]
    pairs = zip("SSSS", "SBSF", strict=True)
    compressed = [[{"crf": 23, **verdict(u), "aware": verdict(a)}] for u, a in pairs]
    ranks = [1, 2, 2, 2]
    stored(tmp_path, attack("BFFF", adversarial_rank=ranks, top5=top5, compressed=compressed))
    assert figures("report", tmp_path, keys="attacked_top5 success_rate") == [(0.25, 1)]
    found = figures("compression", tmp_path, keys="attack attacked_top1 flagged decided")
    assert found[1:] == [("unaware", 0.75, 1, 3), ("aware", 0.5, 1, 3)]
    assert figures("worst_case", tmp_path, keys="robust flagged") == [(0, 1), (1, 2)]


def test_it_is_said_when_another_attack_beats_the_white_box(tmp_path):
    queries = attack("FFFS", method="square", route=["queries"] * 4)
    source = attack("FFFF", model="b", transfer=judged("a", "SSSF"))
    (run,) = summarise([stored(tmp_path, attack("FSSS"), queries, source)])
    (warning,) = run.warnings
    assert "the query attack beats the white-box attack: it fools 3 clips against 1" in warning
    assert "transferred from b fools 1 clip that the white-box attack does not" in run.notes[-1]


def test_runs_are_compared_on_the_clips_that_they_share(tmp_path):
    first = stored(tmp_path / "x", attack("FFSWSS"))
    second = stored(tmp_path / "y", attack("SSSS"), weights="1")
    found = figures("worst_case", first, second, keys="model clips robust")
    assert found == [(f"a ({first})", 4, 1), (f"a ({second})", 4, 4)]
    assert figures("differences", first, second, keys="clips difference") == [(3, 1 - 1 / 3)]
    third = stored(tmp_path / "z", attack("SSFWFS", method="mog+pgd"), top5=False, seed=1)
    assert figures("worst_case", first, third, keys="model clips robust") == [("a", 6, 1)]
    assert len(summarise([first, stored(tmp_path / "t", attack("SS"), targeted=True)])) == 2


def test_the_frames_needed_and_the_classes(tmp_path):
    frames = [list(range(count)) for count in (1, 1, 3, 8, 8, 0)]
    (run,) = summarise([stored(tmp_path, attack("FFFSBW", method=FEWEST, n=8, frames=frames))])
    row = dict(zip(*sections(run)["frames_needed"].table, strict=True))
    expected = {"Median": "2", "Mean": "1.67", "1": "2", "2": "0", "3-4": "1", "5-8": "0"}
    assert row.items() > (expected | {"Survived": "1", "Flagged": "1"}).items()
    found = figures("worst_case", tmp_path, keys="num_frames robust robust_top5")
    assert found == [(1, 2, None), (2, 2, None), (4, 1, None), (8, 1, None)]
    found = figures("classes", tmp_path, keys="class survival")
    assert found == [("class 0", 0), ("class 2", 0), ("class 1", 0.75)]


def test_many_models_with_long_names_fit_a_screen_and_a_column(tmp_path, run):
    names = [f"_{number} a model with a name that goes on and on " * 2 for number in range(5)]
    grid = [(name, n, levels) for name in names for n in (1, 2, 3, 4, 8) for levels in (2, 4)]
    stored(tmp_path, *(attack("SFBW", name, "auto", n, levels) for name, n, levels in grid))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # as of a layout that does not fit
        code, output, _ = run("report", tmp_path)
    screen = output[output.index("Robust accuracy on") :].splitlines()
    assert code == 0 and len(screen) <= HEIGHT and max(map(len, screen)) <= WIDTH
    assert len(screen) == len(headline(*summarise([tmp_path]))) and "25.0 (5-70)*" in screen[4]
    pdf = (tmp_path / "report/accuracy_by_eps.pdf").read_bytes()
    assert b"/Type3" not in pdf and re.search(rb"MediaBox \[ 0 0 234 ", pdf)
    assert (tmp_path / "report/table.tex").read_text().count(r"\label{tab:sva}") == 1
    rows = list(csv.DictReader((tmp_path / "report/worst_case.csv").read_text().splitlines()))
    assert len(rows) == len(grid)


def test_pandas_filters_records_exactly(tmp_path):
    stored(tmp_path, attack("SFBW", levels=3), attack("FFFF", levels=7), attack("F", levels=7))
    table = pd.DataFrame(sva.read_records(tmp_path))
    outcomes = table.query("eps_in_levels == 3")["outcome"].tolist()
    assert outcomes == ["survived", "fooled", "flagged", "misclassified"]
    assert ((table["eps"] == 7 / 255).sum(), table["robust"].sum()) == (4, 1)


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1))
def test_a_difference_lies_in_its_interval_and_changes_sign(pairs):
    first, second = np.array(pairs).T
    value, low, high, p = paired_difference(first, second)
    assert -1 - 1e-9 <= low <= value <= high <= 1 + 1e-9 and low < high
    assert paired_difference(second, first) == pytest.approx((-value, -high, -low, p))


def test_the_paired_interval_covers_the_truth_and_gains_from_the_pairing():
    draws = np.random.default_rng(0).choice(4, (300, 40), p=[0.4, 0.2, 0.05, 0.35])
    _, low, high, _ = np.array([paired_difference(d < 2, d % 2 == 0) for d in draws]).T
    assert 0.93 < np.mean((low <= 0.15) & (high >= 0.15)) < 0.99
    assert np.mean(high - low) < 0.33  # two separate samples would give 0.42


@pytest.mark.parametrize(
    ("counts", "interval"),
    [((36, 12, 2, 0), (0.0569, 0.3404)), ((20, 12, 2, 16), (0.0562, 0.3292))],
)
def test_the_paired_interval_is_newcombes_method_10(counts, interval):
    first, second = np.repeat([[True, True, False, False], [True, False, True, False]], counts, 1)
    assert paired_difference(first, second)[1:3] == pytest.approx(interval, abs=1e-4)
