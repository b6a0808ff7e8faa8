"""`write_report`: every format of the report, from one or more runs' folders."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from sva_jax.files import PathLike, local_path, staged
from sva_jax.reporting import pages, tables
from sva_jax.reporting.cells import Figures
from sva_jax.reporting.pages import Chapter
from sva_jax.reporting.plots import plots
from sva_jax.reporting.sections import sections
from sva_jax.reporting.summary import RunSummary, summarise


def write_report(*folders: PathLike, out: PathLike | None = None) -> list[RunSummary]:
    """Writes report.html and .md, the tables and the figures, by default in <first folder>/report.

    Runs on the same videos share their tables and axes, and give one summary.
    """
    if not folders:
        raise ValueError("Give write_report the folder of at least one run.")
    destination = report_folder(folders, out)
    runs, chapters = summarise([local_path(folder) for folder in folders]), []
    for number, run in enumerate(runs, 1):
        own, suffix = sections(run), f"-{number}" if len(runs) > 1 else ""
        chapters.append(Chapter(run, suffix, own, [p for p in plots(run, own) if p.files]))
    left_out = [(run.title, *entry) for run in runs for entry in run.left_out]
    texts = {
        "report.html": pages.html(chapters),
        "report.md": pages.markdown(chapters),
        "report.tex": pages.latex(chapters),
        "table.tex": pages.compact_latex(chapters),
        **_csv_files(chapters),
        "left_out.csv": tables.csv_text([("dataset", "video", "reason"), *left_out]),
    }
    with staged(destination, merge=True) as draft:
        draft.mkdir()
        for name, text in texts.items():
            (draft / name).write_text(text, "utf-8", errors="backslashreplace")
        for chapter in chapters:
            for plot in chapter.plots:
                for extension, content in plot.files.items():
                    (draft / chapter.file_name(plot, extension)).write_bytes(content)
    return runs


def report_folder(folders: Sequence[PathLike], out: PathLike | None) -> Path:
    return Path(folders[0], "report") if out is None else local_path(out)


def _csv_files(chapters: list[Chapter]) -> dict[str, str]:
    files: dict[str, list[Figures]] = defaultdict(list)
    for run, _, own, _ in chapters:
        for name, section in own.items():
            files[f"{name}.csv"] += [{"dataset": run.title, **row} for row in section.figures]
    return {
        name: tables.csv_text([*map(list, rows[:1]), *([*row.values()] for row in rows)])
        for name, rows in files.items()
    }
