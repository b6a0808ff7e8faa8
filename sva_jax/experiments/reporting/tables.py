"""The results table, and its text in each format. Names from users stay text in all of them."""

import csv
import html
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from sva_jax.experiments.eps import format_eps
from sva_jax.experiments.evaluation.store import SettingKey
from sva_jax.experiments.reporting.summary import RunSummary, Tally
from sva_jax.experiments.statistics import wilson_interval

Table = list[list[str]]  # its first row is the header

TEXT_COLUMNS = 2
LEGEND = (
    "Accuracies are in percent. A clip counts as right under attack only if it was right before "
    "and its status is 0; Flagged counts the clips with another status. Success is among the clips "
    "that began correct, with Wilson's 95% interval. Changes are in 8-bit levels; the mean change "
    "and the PSNR (dB) are over the whole clip. Cost is gradient passes plus half the forward "
    "passes."
)
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},  # after \\ they would be options
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
}


def figures(key: SettingKey, tally: Tally) -> dict[str, Any]:
    """One setting's numbers, unrounded."""
    counts, sums = tally.counts, tally.sums
    clips, correct, fooled = counts["clips"], counts["clean_top1"], counts["fooled"]
    low, high = wilson_interval(fooled, correct) if correct else (None, None)
    accuracies = ("clean_top1", "clean_top5", "attacked_top1", "attacked_top5")
    return {
        **key._asdict(),
        "clips": clips,
        **{name: counts[name] / clips for name in accuracies},
        **({} if tally.has_top5 else {"attacked_top5": None}),
        "flagged": counts["flagged"],
        "began_correct": correct,
        "fooled": fooled,
        "success_rate": fooled / correct if correct else None,
        "success_low": low,
        "success_high": high,
        "largest_change": tally.largest_change,
        "mean_change": sums["mean_change"] / clips,
        "psnr": sums["psnr"] / counts["changed"] if counts["changed"] else None,
        "cost": sums["cost"] / clips,
    }


def results_table(run: RunSummary) -> Table:
    header = ["Model", "Method", "eps", "N", "Clips", "Clean top-1", "Clean top-5"]
    header += ["Attacked top-1", "Attacked top-5", "Flagged", "Fooled", "Success (95%)"]
    header += ["Max change", "Mean change", "PSNR", "Cost"]
    return [header, *(_cells(figures(*item)) for item in run.tallies.items())]


def _cells(row: dict[str, Any]) -> list[str]:
    def percent(name: str, digits: int = 1) -> str:
        return "-" if row[name] is None else f"{100 * row[name]:.{digits}f}"

    success = "-"
    if row["began_correct"]:
        success = (
            f"{percent('success_rate')} ({percent('success_low', 0)}-{percent('success_high', 0)})"
        )
    return [
        *(_one_line(row["model"]), _one_line(row["method"]), format_eps(row["eps"])),
        *(str(row["num_frames"]), str(row["clips"])),
        *map(percent, ("clean_top1", "clean_top5", "attacked_top1", "attacked_top5")),
        *(str(row["flagged"]), f"{row['fooled']}/{row['began_correct']}", success),
        *(f"{255 * row['largest_change']:.0f}", f"{255 * row['mean_change']:.3f}"),
        *("-" if row["psnr"] is None else f"{row['psnr']:.1f}", f"{row['cost']:.1f}"),
    ]


def _one_line(text: str) -> str:
    return " ".join(text.split())


def csv_text(rows: Iterable[Sequence[Any]]) -> str:
    def as_text(cell: Any) -> Any:  # a spreadsheet would run these as formulas
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    return text.getvalue()


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#$~&])", r"\\\1", _one_line(text))


def markdown_table(table: Table) -> str:
    header, *rows = ([markdown_text(cell) for cell in row] for row in table)
    rule = ["---" if column < TEXT_COLUMNS else "--:" for column in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def latex_text(text: str) -> str:
    return _one_line(text).translate(str.maketrans(_LATEX))


def latex_table(table: Table, caption: str) -> str:
    header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in table)
    alignment = "l" * TEXT_COLUMNS + "r" * (len(table[0]) - TEXT_COLUMNS)
    return "\n".join([
        r"\begin{table*}",
        rf"\caption{{{latex_text(caption)}}}",
        rf"\resizebox{{\textwidth}}{{!}}{{\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table*}",
    ])  # fmt: skip


def html_table(table: Table) -> str:
    def line(tag: str, row: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"

    body = "\n".join(line("td", row) for row in table[1:])
    return f"<table><thead>{line('th', table[0])}</thead>\n<tbody>{body}</tbody></table>"
