"""`sva report`."""

from pathlib import Path
from typing import Annotated

import typer

from sva_jax.cli.terminal import output, print_table, printable, report_warning


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="From sva evaluate.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write.", show_default="DIR/report")
    ] = None,
) -> None:
    """Merge runs' records into a table and plots: HTML, Markdown, CSV and LaTeX."""
    from sva_jax.reporting.report import report_folder, write_report
    from sva_jax.reporting.sections import sections

    for run in write_report(*folders, out=out):
        for section in sections(run):
            output.print(f"{section.title}: {printable(run.title)}", style="bold")
            print_table(section.table, keys=4)
        for note in run.notes:
            output.print(printable(note))
        for warning in run.warnings:
            report_warning(warning)
    output.print(f"The full report is {printable(report_folder(folders, out) / 'report.html')}")
