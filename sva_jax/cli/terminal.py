"""Printing. Results go to standard output; progress and errors go to standard error."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text

if TYPE_CHECKING:
    from rich.progress import Progress

output = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
messages = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def printable(text: object) -> str:
    """One line in which control characters, as a file name may hold, cannot act."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def report_error(error: object) -> None:
    if isinstance(error, OSError) and error.filename and error.strerror:
        error = f"{error.strerror}: {error.filename2 or error.filename}"
    messages.print(Text.assemble(("Error: ", "bold red"), printable(error)))


def report_warning(warning: str) -> None:
    messages.print(Text.assemble(("Warning: ", "bold yellow"), printable(warning)))


def print_table(cells: list[list[str]], keys: int, text_columns: int = 2) -> None:
    """Columns that do not fit the terminal go into a further table, after the first `keys`."""
    from rich import box
    from rich.table import Table

    header, *rows = cells
    widths = [
        2
        + max(
            *map(len, [name] if "=" in name else name.split()),
            *(len(row[column]) for row in rows),
            0,
        )
        for column, name in enumerate(header)
    ]
    for column in range(text_columns):  # a long name folds, rather than crowd out the numbers
        widths[column] = min(widths[column], output.width // (2 * text_columns))
    repeated = list(range(keys))
    parts: list[list[int]] = [[]]
    for column in range(keys, len(header)):
        if parts[-1] and sum(widths[c] for c in [*repeated, *parts[-1], column]) > output.width:
            parts.append([])
        parts[-1].append(column)
    for part in parts:
        table = Table(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), show_edge=False)
        for column in repeated + part:
            table.add_column(
                printable(header[column]),
                justify="left" if column < text_columns else "right",
                overflow="fold",
                width=widths[column] - 2,
            )
        for row in rows:
            table.add_row(*(printable(row[column]) for column in repeated + part))
        output.print(table, "")


@contextmanager
def activity(description: str) -> Iterator[Callable[[str], None]]:
    """A spinner with the time so far. Yields a way to say what is happening now."""
    with _progress(counts=False) as progress:
        task = progress.add_task("")

        def describe(description: str) -> None:
            progress.update(task, description=printable(description))
            if progress.disable:
                messages.print(printable(description))

        describe(description)
        yield describe


@contextmanager
def counting(description: str) -> Iterator[Callable[[int, int], None]]:
    """A progress bar or, in a log, a line for each hundredth. Yields a way to set (done, total)."""
    with _progress(counts=True) as progress:
        task, logged = progress.add_task(description, total=None), set()

        def update(done: int, total: int) -> None:
            progress.update(task, completed=done, total=total)
            if progress.disable and (percent := 100 * done // max(total, 1)) not in logged:
                logged.add(percent)
                messages.print(f"{description}: {done} of {total}")

        yield update


@contextmanager
def _progress(*, counts: bool) -> Iterator[Progress]:
    from rich import progress as bars

    columns = [bars.SpinnerColumn(), bars.TextColumn("{task.description}", markup=False)]
    if counts:
        columns += [bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()]
    options: Any = {"transient": True, "disable": not messages.is_terminal}
    options["speed_estimate_period"] = 3600  # one step can take minutes
    columns.append(bars.TimeElapsedColumn())
    with interruptible(), bars.Progress(*columns, console=messages, **options) as bar:
        messages.show_cursor()  # nothing would restore it after Ctrl-C
        yield bar


@contextmanager
def interruptible() -> Iterator[None]:
    """Python would see Ctrl-C only after XLA has finished, which can be minutes later.

    Whatever is written meanwhile is safe against being killed.
    """
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
