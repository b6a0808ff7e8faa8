"""Panels of curves with one legend, at the size at which a paper prints them."""

from collections.abc import Callable, Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sva_jax.figures import rendered, wrapped

COLUMN, PAGE = 3.25, 6.75  # inches: one and both columns of a two-column paper
POINTS = 7.5
LINE = 1.3 * POINTS / 72  # the height of a line of text
CHARACTERS_AN_INCH = 13.5

_PANEL_HEIGHT = 1.5  # at most
_MOST_BANDS = 6
_MOST_MARKERS = 12
# Okabe and Ito's colours. The three lengths share no factor, so a look returns only after 280.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b6b6b"]
_MARKERS = "os^DvPX*"
_DASHES: list[Any] = ["-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (2.5, 2.5))]


class Curve(NamedTuple):
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    low: Sequence[float] | np.ndarray
    high: Sequence[float] | np.ndarray


Panels = Mapping[str, Mapping[str, Curve]]  # by title, and then by the curve's name
Files = dict[str, bytes]  # by format


def look(number: int) -> dict[str, Any]:
    """Colour, dashes and marker all differ between neighbours, so that grey print loses nothing."""
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "linestyle": _DASHES[number % len(_DASHES)],
        "marker": _MARKERS[number % len(_MARKERS)],
        "markerfacecolor": "white",
        "markersize": 3.8,
        "markeredgewidth": 0.8,
        "linewidth": 1.1,
    }


def for_paper(draw: Callable[[Figure], None], width: float, height: float) -> Files:
    return rendered(draw, width, height, formats=["png", "pdf"], points=POINTS, dpi=200)


def curves(
    panels: Panels,
    looks: Mapping[str, dict[str, Any]],
    finish: Callable[[Axes], None],
    labels: tuple[str, str],
    heading: str,
    dodge: float = 0,
) -> Files:
    """`dodge` shifts each curve sideways from the one before, so that none hides another."""
    width, columns = _layout(panels)
    rows = ceil(len(panels) / columns)
    titles = [wrapped(one, int((width - 0.5) / columns * CHARACTERS_AN_INCH)) for one in panels]
    heading = wrapped(heading, int(width * CHARACTERS_AN_INCH))
    names = [name for name in looks if any(name in panel for panel in panels.values())]
    longest = min(max(map(len, names)), int((COLUMN - 0.6) * CHARACTERS_AN_INCH))
    entries = [wrapped(name, longest) for name in names]
    across = min(len(names), int(width // (longest / CHARACTERS_AN_INCH + 0.55)) or 1)
    tallest = max(
        sum(entries[n].count("\n") + 1.3 for n in column)
        for column in np.array_split(np.arange(len(names)), across)
    )
    title_lines = max(title.count("\n") + 1 for title in titles)

    def draw(figure: Figure) -> None:
        figure.suptitle(heading, fontsize=POINTS + 1)
        grid = figure.subplots(rows, columns, squeeze=False, sharey=True)
        for axes, title, panel in zip(grid.flat, titles, panels.values(), strict=False):
            shown = [name for name in names if name in panel]
            for place, name in enumerate(shown):
                shift = dodge * min(1, 6 / len(shown)) * (place - (len(shown) - 1) / 2)
                _draw_curve(axes, panel[name], looks[name], shift, len(shown) <= _MOST_BANDS)
            axes.set_title(title, fontsize=POINTS)
            axes.grid(axis="y", color="#e4e4e4", linewidth=0.5)
            finish(axes)
        for axes in grid.flat[len(panels) - columns : len(panels)]:
            axes.set_xlabel(labels[0])
        for axes in grid[:, 0]:
            axes.set_ylabel(labels[1])
        for axes in grid.flat[len(panels) :]:
            axes.remove()
        handles = [Line2D([], [], **looks[name]) for name in names]
        options: Any = {"ncols": across, "frameon": False, "handlelength": 3, "columnspacing": 1.2}
        figure.legend(handles, entries, loc="outside lower center", labelspacing=0.3, **options)

    lines = rows * (title_lines + 2) + tallest + heading.count("\n") + 4
    return for_paper(draw, width, rows * min(0.6 * width / columns, _PANEL_HEIGHT) + lines * LINE)


def _layout(panels: Panels) -> tuple[float, int]:
    """The figure's width, and how many panels stand side by side."""
    has_short_titles = max(map(len, panels)) <= 18
    if len(panels) <= (6 if has_short_titles else 3):
        return COLUMN, 2 if has_short_titles and len(panels) > 1 else 1
    return PAGE, 4 if has_short_titles or len(panels) not in (5, 6, 9) else 3


def _draw_curve(
    axes: Axes, curve: Curve, style: dict[str, Any], shift: float, has_band: bool
) -> None:
    x, colour = np.add(curve.x, shift), style["color"]
    axes.plot(x, curve.y, **style, markevery=ceil(len(x) / _MOST_MARKERS), clip_on=False)
    if has_band and len(x) > 1:
        axes.fill_between(x, curve.low, curve.high, color=colour, alpha=0.12, linewidth=0)
    elif has_band:
        axes.vlines(x, curve.low, curve.high, color=colour, alpha=0.4)
