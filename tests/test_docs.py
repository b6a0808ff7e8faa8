"""The manual's examples run, with the demo model and a drawn clip for real ones."""

import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import sva_jax as sva
from sva_jax.datasets.motions import draw_motions

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def _is_an_answer(result):
    if isinstance(result, Path):  # of fine-tuning
        return sva.load_model(weights=result).class_names is not None
    return (result.status == sva.Status.OK).all() and (result.logits != result.clean_logits).any()


CHECKS = {
    "result": _is_an_answer,
    "scores": lambda scores: np.isfinite(scores).all() and np.ptp(scores) > 0,
    "folder": lambda folder: sva.read_records(folder) and (folder / "report/report.html").exists(),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch, demo_model):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    sva.write_clip("archery.mp4", draw_motions(demo_model.spec, 1)[0][0])
    for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(re.sub('"i3d"|"xclip"', '"demo"', code), vars(module))
    made = vars(module)
    checked = [check(made[name]) for name, check in CHECKS.items() if name in made]
    assert checked and all(checked)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in _anchors(target)), (path, anchor)


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
