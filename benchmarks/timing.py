"""Interleaved timing. The machine's speed drifts, so only ratios within one race mean much."""

import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import psutil


@dataclass
class Runner:
    """One way to do one job. Its first call, which may compile, is timed apart from the rest."""

    work: Callable[[], Any]
    first_call: float | None = None
    answer: Any = None
    seconds: list[float] = field(default_factory=list)

    def warm_up(self) -> None:
        if self.first_call is None:
            self.first_call, self.answer = timed(self.work)

    def run(self) -> None:
        seconds, self.answer = timed(self.work)
        self.seconds.append(seconds)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def summary(self) -> dict[str, Any]:
        return {
            "median": self.median,
            "low": min(self.seconds),
            "high": max(self.seconds),
            "runs": len(self.seconds),
            "first_call": self.first_call,
        }


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = jax.block_until_ready(work())
    return time.perf_counter() - start, answer


def race(runners: Mapping[str, Runner], rounds: int) -> dict[str, dict[str, Any]]:
    """Times each runner once a round, in turn."""
    for runner in runners.values():
        runner.warm_up()
        runner.seconds.clear()
    for _ in range(rounds):
        for runner in runners.values():
            runner.run()
    return {name: runner.summary() for name, runner in runners.items()}


class PeakMemory:
    """The resident memory of a process, by default this one, sampled while the block runs."""

    def __init__(self, pid: int | None = None) -> None:
        self._process, self._done = psutil.Process(pid), threading.Event()

    def __enter__(self) -> PeakMemory:
        self.start = self.peak = self._process.memory_info().rss
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._done.wait(0.05):
            with contextlib.suppress(psutil.NoSuchProcess):
                self.peak = max(self.peak, self._process.memory_info().rss)
