"""The benchmark's results as Markdown."""

from collections.abc import Callable
from typing import Any

Row = dict[str, Any]


def _seconds(value: float | None) -> str:
    return "" if not value else f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _spread(times: Row | None) -> str:
    if times is None:
        return ""
    median, low, high = (_seconds(times[statistic]) for statistic in ("median", "low", "high"))
    return median if times["low"] == times["high"] else f"{median} ({low} to {high})"


def _ratio(row: Row, side: str) -> str:
    return f"{row[side]['median'] / row['ours']['median']:.1f}x" if side in row else ""


def _gigabytes(size: int | None) -> str:
    return "" if size is None else f"{size / 1e9:.1f}"


def _both(row: Row, other: str, figure: str, show: Callable[[Any], str]) -> str:
    return " / ".join(show(row[side].get(figure)) or "-" for side in ("ours", other))


def _times_of(*names: str) -> dict[str, Callable[[Row], Any]]:
    return {
        f"{name[0].upper()}{name[1:]}, s": lambda row, n=name: _spread(row[n]) for name in names
    }


_LOAD = {"Model and clip": lambda row: row["load"]}
_WORK = {**_LOAD, "Work": lambda row: row["work"]}
_ERROR = {"Difference": lambda row: f"{row['error']:.0e}" if row.get("error") else ""}
_RACE = {
    **_WORK,
    **_times_of("ours"),
    "PyTorch, s": lambda row: _spread(row["torch"]),
    "Ratio": lambda row: _ratio(row, "torch"),
    "PyTorch's form": lambda row: row["form"],
    "Our first call, s": lambda row: _seconds(row["ours"]["first_call"]),
    **_ERROR,
}
_WITH_EAGER = {
    **_LOAD,
    **_times_of("ours"),
    "The class as it is, s": lambda row: _spread(row["all"]["eager"]),
    "Ratio": lambda row: _ratio(row["all"], "eager"),
    "Channels-last, s": lambda row: _spread(row["all"]["channels-last"]),
    "Ratio to that": lambda row: _ratio(row["all"], "channels-last"),
    "Our first call, s": lambda row: _seconds(row["ours"]["first_call"]),
    **_ERROR,
}
TABLES: dict[str, tuple[str, dict[str, Callable[[Row], Any]]]] = {
    "own": (
        "Models that use none of our code",
        {
            **_WORK,
            **_times_of("ours", "plain"),
            "Gain": lambda row: _ratio(row, "plain"),
            "First call, ours / plain, s": lambda row: _both(row, "plain", "first_call", _seconds),
            **_ERROR,
        },
    ),
    "passes": ("Passes and whole attacks", _RACE),
    "searches": (
        "Searches",
        {
            **_WORK,
            **_times_of("ours"),
            "Best effort, extrapolated, s": lambda row: _spread(row["torch"]),
            "Ratio": lambda row: _ratio(row, "torch"),
            "As published, extrapolated, s": lambda row: _spread(row["published"]),
            "Ratio to that": lambda row: _ratio(row, "published"),
            "Our compiling, s": lambda row: _seconds(row["ours"]["first_call"]),
            **_ERROR,
        },
    ),
    "transformers": ("The transformers, against transformers' classes", _RACE),
    "from_torch": ("Through from_torch", _RACE),
    "sketch": (
        "auto at N = 1 on X-CLIP, against the same through from_torch in bfloat16",
        {
            **_WORK,
            "Ours / PyTorch, s": lambda row: _both(row, "torch", "median", _seconds),
            "Ratio": lambda row: _ratio(row, "torch"),
            "Fooled": lambda row: _both(row, "torch", "fooled", str),
            "Gradient passes": lambda row: _both(row, "torch", "passes", str),
            "First call, s": lambda row: _both(row, "torch", "first_call", _seconds),
        },
    ),
    "models": ("The paper's networks, against their publishers' classes", _WITH_EAGER),
    "training": ("A step of fine-tuning", _WITH_EAGER),
    "bfloat16": (
        "The gradient in bfloat16",
        {**_LOAD, **_times_of("ours", "ours, bfloat16", "PyTorch", "PyTorch, bfloat16")},
    ),
    "throughput": (
        "Throughput of mog+pgd at N = 8",
        {
            **_LOAD,
            "Devices": lambda row: row["devices"],
            "Batch": lambda row: row["batch"],
            "Clips a second": lambda row: f"{row['clips_per_second']:.3g}",
        },
    ),
    "lanes": (
        "16 lanes, against one",
        {
            **_WORK,
            "Passes needed": lambda row: row["alone"]["passes"],
            "Executed": lambda row: row["together"]["passes"],
            "Ratio": lambda row: f"{row['together']['passes'] / row['alone']['passes']:.2f}",
            "Fooled, one / 16": lambda row: "{alone[fooled]} / {together[fooled]}".format(**row),
        },
    ),
    "compiling": (
        "Tracing and compiling a first call",
        {
            **_WORK,
            "Seconds": lambda row: _seconds(row["total"]),
            "In gradients": lambda row: f"{row['share']:.1f}",
        },
    ),
    "cold": (
        "One video in a new process",
        {
            **_WORK,
            "In all, s": lambda row: _seconds(row["total"]),
            "Peak GB": lambda row: _gigabytes(row["bytes"]),
        },
    ),
}


def markdown(results: dict[str, Any]) -> str:
    lines = ["; ".join(f"{name} {value}" for name, value in results["setting"].items()) + "."]
    for table, (title, columns) in TABLES.items():
        cases = [rows for case, rows in results["cases"].items() if case.split("/")[0] == table]
        rows = [row for rows in cases for row in rows]
        if rows:
            cells = [list(columns), ["---"] * len(columns)]
            cells += [[str(cell(row)) for cell in columns.values()] for row in rows]
            lines += ["", f"### {title}", "", *(f"| {' | '.join(line)} |" for line in cells)]
    return "\n".join(lines) + "\n"
