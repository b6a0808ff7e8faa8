"""Reports, from records whose counts are known."""

import csv
import json
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.runs.statistics import wilson_interval
from tests import toys

NAME = r"=<b>$x^$ & 50% [red]|\input_{y}"


@pytest.fixture(scope="module")
def real_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    data = {"root": toys.video_folder(folder / "videos", 5), "name": NAME}
    models = {NAME: toys.reads_videos(toys.perceptron())}
    return sva.evaluate(
        out=folder / "run", data=data, classifiers=models, methods="mog+fgsm", frames=1
    )


@pytest.fixture
def hosts(real_run, tmp_path):
    """Two hosts' folders, with clips that are robust, fooled, far fooled, wrong, blind."""
    outcomes = [(1, 1, 0), (1, 2, 0), (1, 9, 0), (3, 1, 0), (1, 1, 1)]
    lines = [
        json.dumps(
            {
                **record,
                "clean_rank": before,
                "adversarial_rank": after,
                "success": after > 1,
                "status": status,
            }
        )
        for record, (before, after, status) in zip(toys.records(real_run), outcomes, strict=True)
    ]
    manifest = {**json.loads((real_run / "run.json").read_text()), "hosts": 2}
    for host, own in enumerate([lines[:3], lines[2:]]):  # one record is on both
        (tmp_path / str(host)).mkdir()
        (tmp_path / str(host) / "run.json").write_text(json.dumps(manifest))
        (tmp_path / str(host) / f"records-00{host}.jsonl").write_text("\n".join([*own, '{"cut']))
    return tmp_path / "0", tmp_path / "1"


def test_counts_over_two_hosts(hosts):
    (run,) = sva.write_report(*hosts)
    (row,) = csv.DictReader((hosts[0] / "report" / "report.csv").read_text().splitlines())
    expected = {
        "clips": 5,
        "clean_top1": 0.8,
        "clean_top5": 1,
        "attacked_top1": 0.2,
        "attacked_top5": 0.6,
    }
    expected |= {"flagged": 1, "began_correct": 4, "fooled": 2, "success_low": 0.20766, "cost": 1}
    assert {name: float(row[name]) for name in expected} == pytest.approx(expected, abs=1e-5)
    assert len(run.warnings) == 1 and "never count as robust" in run.warnings[0]


def test_a_missing_host_is_named(hosts, run):
    code, _, errors = run("report", hosts[0])
    assert code == 0 and "missing for 2 videos" in errors and "records-001.jsonl" in errors
    assert (hosts[0] / "report" / "left_out.csv").read_text().count("unfinished") == 2


def test_a_report_can_go_to_the_current_folder(hosts, monkeypatch):
    monkeypatch.chdir(hosts[1])
    sva.write_report(*hosts, out=".")
    assert {"report.html", "run.json"} < {path.name for path in hosts[1].iterdir()}


def test_names_stay_text(hosts, run, tmp_path):
    assert NAME in run("report", *hosts, "--out", tmp_path / "r")[1]
    read = {path.suffix: path.read_text() for path in (tmp_path / "r").glob("report.*")}
    parser, cells = HTMLParser(), []
    parser.handle_data = cells.append
    parser.feed(read[".html"])
    assert NAME in cells and "<b>" not in read[".html"]
    assert read[".html"].count('src="data:image/png') == read[".html"].count("src=") == 3
    assert f"'{NAME},'{NAME}," in read[".csv"]
    assert r"=\<b\>\$x^\$ \& 50% \[red\]\|\\input\_{y}" in read[".md"]
    assert r"\& 50\% {[}red{]}\textbar{}\textbackslash{}input\_\{y\}" in read[".tex"]


@pytest.mark.parametrize(
    ("line", "message"), [("nonsense", "line 1, is damaged"), ('{"version": 99}', "upgrade")]
)
def test_unreadable_records_are_refused(hosts, run, line, message):
    (hosts[0] / "records-000.jsonl").write_text(line + "\n")
    code, _, errors = run("report", hosts[0])
    assert code == 1 and message in errors


@given(st.integers(1, 10**5), st.floats(0, 1))
def test_the_interval_holds_the_share_and_is_symmetric(total, share):
    hits = round(total * share)
    low, high = wilson_interval(hits, total)
    assert 0 <= low <= hits / total + 1e-12 and hits / total - 1e-12 <= high <= 1
    assert wilson_interval(total - hits, total) == pytest.approx((1 - high, 1 - low))
