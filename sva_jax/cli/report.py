"""`sva report`."""

from pathlib import Path
from typing import Annotated

import typer

from sva_jax.cli.terminal import output, printable, report_warning


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="From sva evaluate.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to write.", show_default="DIR/report")
    ] = None,
) -> None:
    """Merge runs' records into a table and plots: HTML, Markdown, CSV and LaTeX."""
    from sva_jax.experiments.reporting.report import report_folder, write_report
    from sva_jax.experiments.reporting.tables import results_table

    for run in write_report(*folders, out=out):
        output.print(printable(run.title), style="bold")
        _print_table(results_table(run))
        for note in run.notes:
            output.print(printable(note))
        for warning in run.warnings:
            report_warning(warning)
    output.print(f"The full report is {printable(report_folder(folders, out) / 'report.html')}")


def _print_table(cells: list[list[str]]) -> None:
    """Columns that do not fit the terminal go into a second table. No number is ever cut."""
    from rich import box
    from rich.table import Table

    header, *rows = cells
    widths = [
        2 + max(*map(len, name.split()), *(len(row[column]) for row in rows), 0)
        for column, name in enumerate(header)
    ]
    keys = [0, 1, 2, 3]  # the setting, which every part repeats
    parts: list[list[int]] = [[]]
    for column in range(len(keys), len(header)):
        if parts[-1] and sum(widths[c] for c in [*keys, *parts[-1], column]) > output.width:
            parts.append([])
        parts[-1].append(column)
    for part in parts:
        table = Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False)
        for column in keys + part:
            table.add_column(
                header[column].replace(" ", "\n"),
                justify="left" if column < 2 else "right",
                overflow="fold",
            )
        for row in rows:
            table.add_row(*(printable(row[column]) for column in keys + part))
        output.print(table, "")
