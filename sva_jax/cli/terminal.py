"""Printing. Results go to standard output; progress and errors go to standard error."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

output = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
messages = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def printable(text: object) -> str:
    """One line in which control characters, as a file name may hold, cannot act."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def report_error(error: object) -> None:
    if isinstance(error, OSError) and error.filename and error.strerror:
        error = f"{error.strerror}: {error.filename2 or error.filename}"
    messages.print(Text.assemble(("Error: ", "bold red"), printable(error)))


@contextmanager
def activity(description: str) -> Iterator[Callable[[str], None]]:
    """A spinner with the time so far, for work that writes nothing. Yields a way to rename it."""
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    progress = Progress(
        *columns, console=messages, transient=True, disable=not messages.is_terminal
    )

    def describe(description: str) -> None:
        progress.update(task, description=printable(description))
        if progress.disable:
            messages.print(printable(description))

    # Python would see Ctrl-C only after XLA has finished, which can be minutes later.
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with progress:
            messages.show_cursor()  # nothing would restore it after Ctrl-C
            task = progress.add_task("")
            describe(description)
            yield describe
    finally:
        signal.signal(signal.SIGINT, previous)
