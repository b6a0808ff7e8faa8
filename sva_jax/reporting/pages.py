"""The report as a page to read: HTML, Markdown and LaTeX."""

import base64
from collections.abc import Iterator
from html import escape
from typing import NamedTuple

from sva_jax.reporting import tables
from sva_jax.reporting.cells import ReportSection
from sva_jax.reporting.plots import Plot
from sva_jax.reporting.summary import RunSummary

_TITLE = "Search-and-Attack report"
_LATEX_NEEDS = r"% Needs \usepackage{booktabs,graphicx}, and XeLaTeX for names in other scripts"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2126; background: #fff; max-width: 84rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h3 { margin: 2.2rem 0 .3rem; }
p, li { max-width: 56rem; }
.wide { overflow: auto; }
.wide:has(tr:nth-child(40)) { max-height: 85vh; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal; }
th, td { padding: .25rem .6rem; text-align: right; }
th { vertical-align: bottom; box-shadow: inset 0 -2px; position: sticky; top: 0; background: #fff; }
td { white-space: nowrap; }
.text { text-align: left; white-space: normal; overflow-wrap: break-word; max-width: 15rem; }
tbody tr:nth-child(even) { background: #f2f4f6; }
.warning { background: #fff1e0; border-left: 4px solid #d55e00; padding: .5rem .8rem; }
.small, figcaption { color: #55606a; font-size: 13px; }
figure { display: inline-table; margin: 1rem 1.5rem 0 0; vertical-align: top; }
figcaption { display: table-caption; caption-side: bottom; }
img { max-width: 100%; }
"""
_PIXELS_A_DOT = 0.75  # figures are drawn for print, and shown half as large again


class Chapter(NamedTuple):
    """What the report says of one group of runs."""

    run: RunSummary
    suffix: str  # of its files and labels, if there are several chapters
    sections: dict[str, ReportSection]
    plots: list[Plot]

    def parts(self) -> Iterator[tuple[str, ReportSection | None, list[Plot]]]:
        """Each heading, with its table and figures."""
        for name, section in self.sections.items():
            if name == "changes" and (own := [p for p in self.plots if p.section == "time"]):
                yield "Where in time", None, own
            if len(section.table) > 1:
                yield section.title, section, [p for p in self.plots if p.section == name]

    def file_name(self, plot: Plot, extension: str) -> str:
        return f"{plot.name}{self.suffix}.{extension}"


def markdown(chapters: list[Chapter]) -> str:
    text, blocks = tables.markdown_text, [f"# {_TITLE}"]
    for chapter in chapters:
        run = chapter.run
        blocks += [f"## {text(run.title)}", *(f"**Warning.** {text(w)}" for w in run.warnings)]
        for title, section, plots in chapter.parts():
            blocks += [f"### {title}"]
            if section:
                table = tables.markdown_table(section.table, section.text_columns)
                blocks += [table, text(section.legend)]
            blocks += [f"![{plot.caption}]({chapter.file_name(plot, 'png')})" for plot in plots]
        notes = [*run.notes, *_provenance(run)]
        blocks += ["### Notes", "\n".join(f"- {text(note)}" for note in notes)]
    return "\n\n".join(blocks) + "\n"


def html(chapters: list[Chapter]) -> str:
    blocks = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{_TITLE}</title><style>{_STYLE}</style><h1>{_TITLE}</h1>",
    ]
    for chapter in chapters:
        run = chapter.run
        blocks += [f"<h2>{escape(run.title)}</h2>"]
        blocks += [f'<p class="warning">{escape(warning)}</p>' for warning in run.warnings]
        for title, section, plots in chapter.parts():
            blocks += [f"<h3>{title}</h3>"]
            if section:
                table = tables.html_table(section.table, section.text_columns)
                blocks += [f'<p class="small">{escape(section.legend)}</p>']
                blocks += [f'<div class="wide">{table}</div>']
            blocks += [_figure(plot, chapter.file_name(plot, "pdf")) for plot in plots]
        blocks += [
            "<h3>Notes</h3><ul>",
            *(f"<li>{escape(note)}</li>" for note in run.notes),
            "</ul>",
        ]
        blocks += [f'<p class="small">{escape(line)}</p>' for line in _provenance(run)]
    return "\n".join([*blocks, "</html>\n"])


def latex(chapters: list[Chapter]) -> str:
    blocks = [
        tables.latex_table(
            section.table,
            section.text_columns,
            _caption(chapter.run, section),
            f"tab:sva-{section.name.replace('_', '-')}{chapter.suffix}",
        )
        for chapter in chapters
        for _, section, _ in chapter.parts()
        if section
    ]
    return "\n\n".join([_LATEX_NEEDS, *blocks]) + "\n"


def compact_latex(chapters: list[Chapter]) -> str:
    """Attack by N, with a group of rows for each model and eps."""
    blocks = [_LATEX_NEEDS]
    for chapter in (chapter for chapter in chapters if "methods" in chapter.sections):
        section, groups = chapter.sections["methods"], dict[str, tables.Table]()
        (_, attack, _, *header), *rows = section.table
        for model, method, eps, *cells in rows:
            groups.setdefault(f"{model}, eps {eps}", []).append([method, *cells])
        caption, label = _caption(chapter.run, section), f"tab:sva{chapter.suffix}"
        blocks.append(tables.compact_latex_table([attack, *header], groups, caption, label))
    return "\n\n".join(blocks) + "\n"


def _caption(run: RunSummary, section: ReportSection) -> str:
    is_unfinished = any(why == "unfinished" for _, why in run.left_out)
    return f"{section.title}: {run.title}{' (unfinished)' * is_unfinished}. {section.legend}"


def _figure(plot: Plot, pdf: str) -> str:
    content = plot.files["png"]
    width = round(int.from_bytes(content[16:20]) * _PIXELS_A_DOT)  # in PNG's header
    source = f"data:image/png;base64,{base64.b64encode(content).decode()}"
    image = f'<img alt="{plot.caption.partition(".")[0]}" width={width} src="{source}">'
    return (
        f'<figure>{image}<figcaption>{plot.caption} <a href="{pdf}">PDF</a></figcaption></figure>'
    )


def _provenance(run: RunSummary) -> list[str]:
    def line(manifest: dict) -> str:
        experiment = manifest["experiment"]
        models = experiment["models"].items()
        weights = ", ".join(f"{title} {model['weights_sha256'][:12]}" for title, model in models)
        facts = [f"{n} {experiment[n]}" for n in ("seed", "protocol", "loss", "dtype", "pixels")]
        facts += [f"licence of {t}: {name}" for t, name in manifest.get("licences", {}).items()]
        facts += [f"weights {weights}", f"device {manifest['device']}"]
        return "; ".join([*facts, *map(" ".join, manifest["versions"].items())])

    return list(dict.fromkeys(line(folder.manifest) for folder in run.folders))
