"""The tables of a report: what they hold."""

import itertools
from collections import Counter
from typing import Any, NamedTuple

from sva_jax.reporting.summary import RunSummary, Tally
from sva_jax.reporting.tables import Table, one_line
from sva_jax.runs.eps import format_eps
from sva_jax.runs.statistics import wilson_interval
from sva_jax.runs.store import SettingKey

Figures = dict[str, Any]

_SETTING = ["Model", "Method", "eps", "N"]
_ACCURACIES = ("clean_top1", "clean_top5", "attacked_top1", "attacked_top5")
_RESULTS_LEGEND = (
    "Accuracies are in percent. A clip counts as right under attack only if it was right before "
    "and its status is 0; Flagged counts the clips with another status. Success is among the clips "
    "that began correct, with Wilson's 95% interval. Changes are in 8-bit levels; the mean change "
    "and the PSNR (dB) are over the whole clip. Cost is gradient passes plus half the forward "
    "passes."
)
_COMPRESSION_LEGEND = (
    "Clean and attacked videos are compressed alike. Success is among those that are still right "
    "after compression alone."
)
_TRANSFER_LEGEND = (
    "A row's model was attacked, and a column's judges the result. Each cell has the clips fooled, "
    "of those that the judge had right."
)


class ReportSection(NamedTuple):
    """One table of a run's report, for people and as unrounded numbers."""

    name: str  # of its CSV file
    title: str
    table: Table
    legend: str
    figures: list[Figures]


def sections(run: RunSummary) -> list[ReportSection]:
    """The results and, where the run measured them, compression and transfer."""
    further = (_compression(run), _transfer(run))
    return [_results(run), *(section for section in further if section.figures)]


def _results(run: RunSummary) -> ReportSection:
    def figures(key: SettingKey, tally: Tally) -> Figures:
        counts, sums = tally.counts, tally.sums
        return {
            **key._asdict(),
            **_shares(counts, tally.has_top5),
            "largest_change": tally.largest_change,
            "mean_change": sums["mean_change"] / counts["clips"],
            "psnr": sums["psnr"] / counts["changed"] if counts["changed"] else None,
            "cost": sums["cost"] / counts["clips"],
        }

    def cells(row: Figures) -> list[str]:
        return [
            *(*_setting(row), str(row["clips"])),
            *(_percent(row[name]) for name in _ACCURACIES),
            *(str(row["flagged"]), _fooled(row), _success(row)),
            *(f"{255 * row['largest_change']:.0f}", f"{255 * row['mean_change']:.3f}"),
            *("-" if row["psnr"] is None else f"{row['psnr']:.1f}", f"{row['cost']:.1f}"),
        ]

    header = [*_SETTING, "Clips", "Clean top-1", "Clean top-5", "Attacked top-1", "Attacked top-5"]
    header += ["Flagged", "Fooled", "Success (95%)", "Max change", "Mean change", "PSNR", "Cost"]
    rows = list(itertools.starmap(figures, run.tallies.items()))
    return ReportSection("report", "Results", [header, *map(cells, rows)], _RESULTS_LEGEND, rows)


def _compression(run: RunSummary) -> ReportSection:
    def cells(row: Figures) -> list[str]:
        crf = "none" if row["crf"] is None else str(row["crf"])
        accuracies = _percent(row["clean_top1"]), _percent(row["attacked_top1"])
        return [*_setting(row), crf, *accuracies, _fooled(row), _success(row)]

    rows = [
        {**key._asdict(), "crf": crf, **_shares(counts)}
        for key, tally in run.tallies.items()
        if tally.compressed
        for crf, counts in [(None, tally.counts), *tally.compressed.items()]
    ]
    header = [*_SETTING, "CRF", "Clean top-1", "Attacked top-1", "Fooled", "Success (95%)"]
    table = [header, *map(cells, rows)]
    return ReportSection("compression", "After H.264", table, _COMPRESSION_LEGEND, rows)


def _transfer(run: RunSummary) -> ReportSection:
    judges = list(run.manifest["experiment"]["models"])
    table, rows = [[*_SETTING, *(f"On {one_line(judge)}" for judge in judges)]], []
    for key, tally in run.tallies.items():
        if tally.transfer:
            counts = {key.model: tally.counts, **tally.transfer}
            own = [{**key._asdict(), "judge": judge, **_shares(counts[judge])} for judge in judges]
            table.append([*_setting(own[0]), *map(_fooled, own)])
            rows += own
    return ReportSection("transfer", "Transfer", table, _TRANSFER_LEGEND, rows)


def _shares(counts: Counter[str], has_top5: bool = True) -> Figures:
    clips, correct, fooled = counts["clips"], counts["clean_top1"], counts["fooled"]
    low, high = wilson_interval(fooled, correct) if correct else (None, None)
    return {
        "clips": clips,
        **{name: counts[name] / clips for name in _ACCURACIES},
        **({} if has_top5 else {"attacked_top5": None}),
        "flagged": counts["flagged"],
        "began_correct": correct,
        "fooled": fooled,
        "success_rate": fooled / correct if correct else None,
        "success_low": low,
        "success_high": high,
    }


def _setting(row: Figures) -> list[str]:
    names = one_line(row["model"]), one_line(row["method"])
    return [*names, format_eps(row["eps"]), str(row["num_frames"])]


def _percent(share: float | None, digits: int = 1) -> str:
    return "-" if share is None else f"{100 * share:.{digits}f}"


def _fooled(row: Figures) -> str:
    return f"{row['fooled']}/{row['began_correct']}"


def _success(row: Figures) -> str:
    interval = f"{_percent(row['success_low'], 0)}-{_percent(row['success_high'], 0)}"
    return f"{_percent(row['success_rate'])} ({interval})" if row["began_correct"] else "-"
