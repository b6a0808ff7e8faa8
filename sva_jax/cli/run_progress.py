"""What `sva evaluate` shows while it runs: a live display or, in a log, lines."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from sva_jax.cli.terminal import interruptible, messages, printable

if TYPE_CHECKING:
    from sva_jax.evaluation.accuracy import Accuracy

_LONGEST_SILENCE = 60  # seconds, in a log


class RunProgress:
    def __init__(self) -> None:
        self._started = self._stage_started = self._logged_at = time.monotonic()
        self._stage, self._spinner = "Starting", Spinner("dots")
        self._accuracies: list[str] = []
        self._finished, self._total = 0, 0
        self._earlier: int | None = None
        self._working = 0.0  # seconds that went into records, and not into compiling
        self._seconds_left: float | None = None
        self._logged: set[str | int] = set()

    def stage(self, stage: str) -> None:
        self._clock()
        self._stage = printable(stage)
        if not messages.is_terminal and stage not in self._logged:
            self._logged.add(stage)
            messages.print(self._stage)

    def accuracy(self, by_model: Mapping[str, "Accuracy"]) -> None:
        self._accuracies = [
            f"{right / clips:.0%} clean, {robust / clips:.0%} robust on {clips} clip"
            f"{'s' * (clips != 1)}: {printable(title)}"
            for title, (clips, right, robust) in by_model.items()
        ]

    def count(self, finished: int, total: int) -> None:
        self._clock()
        self._finished, self._total = finished, total
        if self._earlier is None:
            self._earlier, self._working = finished, 0
        elif finished > self._earlier:
            self._seconds_left = self._working / (finished - self._earlier) * (total - finished)
        percent, now = 100 * finished // max(total, 1), time.monotonic()
        is_news = percent not in self._logged or now > self._logged_at + _LONGEST_SILENCE
        if not messages.is_terminal and is_news:
            self._logged.add(percent)
            self._logged_at = now
            messages.print("; ".join([f"Records: {self._counts()}", *self._accuracies]))

    def __rich__(self) -> Group:
        now, one_line = time.monotonic(), {"no_wrap": True, "overflow": "ellipsis"}
        top = Table.grid(padding=(0, 1))
        top.add_row(self._spinner, _duration(now - self._started), Text(self._stage, **one_line))  # type: ignore[arg-type]
        if not self._total:
            return Group(top)
        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(self._total, self._finished, width=20), Text(self._counts()))
        return Group(top, bar, *(Text(line, **one_line) for line in self._accuracies))  # type: ignore[arg-type]

    def _counts(self) -> str:
        text = f"{self._finished} of {self._total}"
        if self._earlier:
            text += f" ({self._earlier} from before)"
        if self._seconds_left is not None and self._finished < self._total:
            text += f", about {_duration(self._seconds_left)} left"
        return text

    def _clock(self) -> None:
        now = time.monotonic()
        if not self._stage.startswith(("Compiling", "Checking")):  # which happen only once
            self._working += now - self._stage_started
        self._stage_started = now


@contextmanager
def run_progress() -> Iterator[RunProgress]:
    progress = RunProgress()
    with interruptible():
        if not messages.is_terminal:
            yield progress
            return
        with Live(progress, console=messages, transient=True):
            messages.show_cursor()  # nothing would restore it after Ctrl-C
            yield progress


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
