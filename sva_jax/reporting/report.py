"""`write_report`: every format of the report, from one or more runs' folders."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

from sva_jax.files import PathLike, local_path, staged
from sva_jax.reporting import tables
from sva_jax.reporting.plots import accuracy_plot, positions_plot
from sva_jax.reporting.sections import Figures, sections
from sva_jax.reporting.summary import RunSummary, summarise

_TITLE = "Search-and-Attack report"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2126; background: #fff; max-width: 80rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal; }
th, td { padding: .25rem .6rem; text-align: right; }
th { vertical-align: bottom; border-bottom: 2px solid; }
td { white-space: nowrap; }
:is(th, td):nth-child(-n+2) { text-align: left; }
tbody tr:nth-child(even) { background: #f2f4f6; }
.warning { background: #fff1e0; border-left: 4px solid #d55e00; padding: .5rem .8rem; }
.small { color: #55606a; font-size: 13px; }
img { max-width: 100%; vertical-align: top; margin-top: 1rem; }
"""


class _Plot(NamedTuple):
    file_name: str
    description: str
    content: bytes


def write_report(*folders: PathLike, out: PathLike | None = None) -> list[RunSummary]:
    """Writes report.html, .md, .csv and .tex and the plots, by default in <first folder>/report."""
    destination = report_folder(folders, out)
    runs = summarise([local_path(folder) for folder in folders])
    plots = [_plots(run, f"-{n}" if len(runs) > 1 else "") for n, run in enumerate(runs, 1)]
    left_out = [(run.title, *entry) for run in runs for entry in run.left_out]
    texts = {
        "report.html": _html(runs, plots),
        "report.md": _markdown(runs, plots),
        **_csv_files(runs),
        "report.tex": _latex(runs),
        "left_out.csv": tables.csv_text([("dataset", "video", "reason"), *left_out]),
    }
    with staged(destination, merge=True) as draft:
        draft.mkdir()
        for name, text in texts.items():
            (draft / name).write_text(text, "utf-8", errors="backslashreplace")
        for plot in (plot for own in plots for plot in own):
            (draft / plot.file_name).write_bytes(plot.content)
    return runs


def report_folder(folders: Sequence[PathLike], out: PathLike | None) -> Path:
    return Path(folders[0], "report") if out is None else local_path(out)


def _plots(run: RunSummary, suffix: str) -> list[_Plot]:
    if not run.tallies:
        return []
    return [
        _Plot(f"accuracy{suffix}.png", "Accuracy against the number of frames", accuracy_plot(run)),
        _Plot(f"positions{suffix}.png", "Which frames are chosen", positions_plot(run)),
    ]


def _provenance(run: RunSummary) -> str:
    experiment = run.manifest["experiment"]
    weights = (
        f"{title} {model['weights_sha256'][:12]}" for title, model in experiment["models"].items()
    )
    facts = [
        f"{name} {experiment[name]}" for name in ("seed", "protocol", "loss", "dtype", "pixels")
    ]
    facts += [f"weights {', '.join(weights)}", f"device {run.manifest['device']}"]
    return "; ".join([*facts, *map(" ".join, run.manifest["versions"].items())])


def _csv_files(runs: list[RunSummary]) -> dict[str, str]:
    files: dict[str, list[Figures]] = defaultdict(list)
    for run in runs:
        for section in sections(run):
            files[f"{section.name}.csv"] += [{"dataset": run.title, **r} for r in section.figures]
    return {
        name: tables.csv_text([*map(list, rows[:1]), *([*row.values()] for row in rows)])
        for name, rows in files.items()
    }


def _markdown(runs: list[RunSummary], plots: list[list[_Plot]]) -> str:
    text, blocks = tables.markdown_text, [f"# {_TITLE}"]
    for run, own in zip(runs, plots, strict=True):
        blocks += [f"## {text(run.title)}", *(f"**Warning.** {text(w)}" for w in run.warnings)]
        for section in sections(run):
            blocks += [f"### {section.title}", tables.markdown_table(section.table), section.legend]
        blocks += ["\n".join(f"- {text(note)}" for note in [*run.notes, _provenance(run)])]
        blocks += [f"![{plot.description}]({plot.file_name})" for plot in own]
    return "\n\n".join(blocks) + "\n"


def _latex(runs: list[RunSummary]) -> str:
    blocks = [r"% Needs \usepackage{booktabs,graphicx}, and XeLaTeX for names in other scripts"]
    for run in runs:
        for section in sections(run):
            caption = " ".join([f"{section.title}: {run.title}.", *run.warnings, section.legend])
            blocks.append(tables.latex_table(section.table, caption))
    return "\n\n".join(blocks) + "\n"


def _html(runs: list[RunSummary], plots: list[list[_Plot]]) -> str:
    blocks = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_TITLE}</title><style>{_STYLE}</style><h1>{_TITLE}</h1>",
    ]
    for run, own in zip(runs, plots, strict=True):
        blocks += [f"<h2>{escape(run.title)}</h2>"]
        blocks += [f'<p class="warning">{escape(warning)}</p>' for warning in run.warnings]
        blocks += ["<ul>", *(f"<li>{escape(note)}</li>" for note in run.notes), "</ul>"]
        for plot in own:
            data = base64.b64encode(plot.content).decode()
            blocks += [f'<img alt="{plot.description}" src="data:image/png;base64,{data}">']
        for section in sections(run):
            blocks += [f"<h3>{section.title}</h3>"]
            blocks += [f'<div class="wide">{tables.html_table(section.table)}</div>']
            blocks += [f'<p class="small">{escape(section.legend)}</p>']
        blocks += [f'<p class="small">{escape(_provenance(run))}</p>']
    return "\n".join([*blocks, "</html>\n"])
