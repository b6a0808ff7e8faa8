"""The manual's examples run, with the demo model and a drawn clip for real ones."""

import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

import sva_jax as sva
from sva_jax.datasets.motions import draw_motions

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
    assert {"result", "scores", "folder"} & set(vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
