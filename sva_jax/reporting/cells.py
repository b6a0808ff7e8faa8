"""A report's section, and how numbers are written in its table."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from sva_jax.reporting.tables import Table
from sva_jax.runs.eps import format_eps
from sva_jax.runs.statistics import wilson_interval

Figures = dict[str, Any]


class ReportSection(NamedTuple):
    """One table of a report, for people and as unrounded numbers."""

    name: str  # of its CSV file
    title: str
    table: Table
    legend: str
    figures: list[Figures]
    text_columns: int = 2  # the first ones, which are set flush left


def share(name: str, hits: int, total: int) -> Figures:
    """`name`, and its interval as `name_low` and `name_high`."""
    values = (hits / total, *wilson_interval(hits, total)) if total else (None,) * 3
    return dict(zip([name, f"{name}_low", f"{name}_high"], values, strict=True))


def percent(value: float | None, digits: int = 1) -> str:
    """Neither 0 nor 100, unless that is exact."""
    if value is None:
        return "-"
    least = 10**-digits
    return (
        f"{min(max(100 * value, least), 100 - least) if 0 < value < 1 else 100 * value:.{digits}f}"
    )


def with_interval(row: Figures, name: str) -> str:
    if row[name] is None:
        return "-"
    low, high = (percent(row[f"{name}_{end}"], 0) for end in ("low", "high"))
    return f"{percent(row[name])} ({low}-{high})"


def number(value: float | None, digits: int, factor: float = 1) -> str:
    return "-" if value is None else f"{factor * value:.{digits}f}"


def setting_cells(row: Figures) -> list[str]:
    return [row["model"], row["method"], format_eps(row["eps"]), str(row["num_frames"])]


def by_frames(
    header: list[str],
    rows: Iterable[Figures],
    lead: Callable[[Figures], tuple[str, ...]],
    cell: Callable[[Figures], str],
) -> Table:
    """A table with a line for each `lead`, and a column for each N."""
    lines: dict[tuple[str, ...], dict[int, str]] = {}
    for row in rows:
        lines.setdefault(lead(row), {})[row["num_frames"]] = cell(row)
    counts = sorted({count for line in lines.values() for count in line})
    body = [[*start, *(line.get(count, "-") for count in counts)] for start, line in lines.items()]
    return [[*header, *(f"N = {count}" for count in counts)], *body]
