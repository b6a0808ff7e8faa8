"""`sva report`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from sva_jax.cli.terminal import activity, output, print_table, printable, report_warning

_MOST_ROWS = {"methods": 100, "frames_needed": 20, "differences": 10}  # of the tables to print


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="From sva evaluate.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write.", show_default="DIR/report")
    ] = None,
) -> None:
    """Write runs' tables and figures: HTML, Markdown, CSV, LaTeX and PDF."""
    with activity("Writing the report"):
        from sva_jax.reporting.headline import HEIGHT, WIDTH, headline
        from sva_jax.reporting.report import report_folder, write_report
        from sva_jax.reporting.sections import sections

        runs = write_report(*folders, out=out)
    for run in runs:
        for section in filter(None, map(sections(run).get, _MOST_ROWS)):
            if len(section.table) > _MOST_ROWS[section.name]:
                continue
            output.print(f"{section.title}: {printable(run.title)}", style="bold")
            print_table(section.table, keys=3, text_columns=section.text_columns)
        for note in run.notes:
            output.print(printable(note))
    output.print(f"The full report is {printable(report_folder(folders, out) / 'report.html')}")
    for warning in (warning for run in runs for warning in run.warnings):
        report_warning(warning)
    for run in runs:
        output.print()
        for number, line in enumerate(headline(run, HEIGHT // len(runs))):
            text = Text(printable(line), "" if number else "bold")
            text.truncate(WIDTH, overflow="ellipsis")
            output.print(text)
