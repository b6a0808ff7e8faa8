"""A report's figures: what they show."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sva_jax.figures import wrapped
from sva_jax.reporting import curves as paper
from sva_jax.reporting.answers import WORST_CASE
from sva_jax.reporting.cells import Figures, ReportSection, share
from sva_jax.reporting.curves import Curve, Files, curves, look
from sva_jax.reporting.summary import RunSummary
from sva_jax.reporting.tallies import Tally
from sva_jax.runs.eps import format_eps
from sva_jax.runs.scores import score_title

Looks = dict[str, dict]

_MOST_TICKS = 7.5
_FRAMES, _EPS = "Frames attacked, N", "eps, in 8-bit levels"
_BANDS = "Bands are 95% intervals, and curves are shifted slightly so that none hides another."
_OF_THE_WORST = {"color": "black", "linestyle": "-", "marker": ".", "markerfacecolor": "black"}


class Plot(NamedTuple):
    name: str
    section: str  # the table that it stands beside
    caption: str
    files: Files


def plots(run: RunSummary, sections: Mapping[str, ReportSection]) -> Iterator[Plot]:
    if not run.tallies:
        return
    looks = {str(victim): look(number) for number, victim in enumerate(run.worst)}
    worst = sections["worst_case"].figures

    against = partial(_accuracy, run.title, "robust_accuracy", "model", looks)
    caption = "Robust accuracy against {}, where 0 is the clean accuracy. " + _BANDS
    yield Plot("accuracy", "worst_case", caption.format("N"), against(worst, "num_frames", _at_eps))
    if len({row["eps"] for row in worst}) > 1:
        rows = sorted(worst, key=lambda row: row["num_frames"])
        files = against(rows, "eps", lambda row: f"N = {row['num_frames']}")
        yield Plot("accuracy_by_eps", "worst_case", caption.format("eps"), files)
    if "frames_needed" in sections:
        caption = "The distribution of the frames needed, among the clips that began right."
        files = _frames_needed(run.title, sections["frames_needed"].figures, looks)
        yield Plot("frames_needed", "frames_needed", caption, files)
    if files := _methods(run.title, sections["methods"].figures):
        yield Plot("methods", "methods", "Each attack by itself, and their worst case.", files)
    if profiles := run.profiles.relative():
        caption = (
            "Mean frame score against position, with the 95% interval of the mean. Each clip's "
            "scores are divided by their mean; a loss is first counted from the clip's lowest."
        )
        yield Plot("scores", "time", caption, _scores(run.title, profiles, looks))
    if files := _positions(run):
        yield Plot("positions", "time", "How often each frame is chosen.", files)


def _at_eps(row: Figures) -> str:
    return f"eps {format_eps(row['eps'])}"


def _accuracy(
    heading: str,
    value: str,
    line: str,
    looks: Looks,
    rows: list[Figures],
    along: str,
    title: Callable[[Figures], str],
) -> Files:
    """On a logarithmic axis, with the clean accuracy as 0, one step to the left of it."""
    ticks = sorted({row[along] for row in rows} - {0}) or [1]
    places = dict(zip(ticks, np.log2(ticks) - np.log2(ticks[0]), strict=True))
    step = max(places[ticks[-1]] / max(len(ticks) - 1, 1), places[ticks[-1]] / 6) or 1
    places = {0: -step} | places
    grouped: dict[str, dict[str, list[Figures]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        grouped[title(row)][row[line]].append(row)

    def curve(own: list[Figures]) -> Curve:
        clips = own[0]["clips"]
        clean = {along: 0} | share(value, round(own[0]["clean_top1"] * clips), clips)
        points = sorted({row[along]: row for row in [clean, *own]}.items())
        ends = ([row[f"{value}{end}"] for _, row in points] for end in ("", "_low", "_high"))
        return Curve([places[x] for x, _ in points], *ends)

    def finish(axes: Axes) -> None:
        shown, gap = [0], (places[ticks[-1]] + step) / _MOST_TICKS
        for tick in ticks:
            shown += [tick] * bool(places[tick] - places[shown[-1]] >= gap)
        names = [f"{tick * (255 if along == 'eps' else 1):.3g}" for tick in shown[1:]]
        axes.set_xticks([places[tick] for tick in shown], ["0", *names])
        axes.set_xlim(-1.3 * step, places[ticks[-1]] + 0.3 * step)
        _in_percent(axes)

    panels = {name: {k: curve(own) for k, own in lines.items()} for name, lines in grouped.items()}
    labels = _EPS if along == "eps" else _FRAMES, value.replace("_", " ").capitalize()
    return curves(panels, looks, finish, labels, heading, dodge=0.06 * step)


def _methods(heading: str, rows: list[Figures]) -> Files:
    names = dict.fromkeys(row["method"] for row in rows if row["method"] != WORST_CASE)
    if len(names) < 2:
        return {}
    looks = {name: look(number) for number, name in enumerate(names)}
    looks[WORST_CASE] = look(0) | _OF_THE_WORST

    def title(row: Figures) -> str:
        return f"{row['model']}, eps {format_eps(row['eps'])}"

    return _accuracy(heading, "accuracy", "method", looks, rows, "num_frames", title)


def _frames_needed(heading: str, rows: list[Figures], looks: Looks) -> Files:
    points: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    is_one_method = len({row["method"] for row in rows}) == 1
    last = max([4, *(row["num_frames"] + 1 for row in rows if row["clips"])])
    for row in rows:
        if row["decided"] and row["num_frames"] <= last:
            shares = (row[f"fooled_within{end}"] for end in ("", "_low", "_high"))
            name = _at_eps(row) if is_one_method else f"{_at_eps(row)}, {row['method']}"
            points[name][row["model"]].append((row["num_frames"], *shares))

    def finish(axes: Axes) -> None:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        _in_percent(axes)

    panels = {
        name: {model: Curve(*zip(*own, strict=True)) for model, own in lines.items()}
        for name, lines in points.items()
    }
    labels = "Frames needed", "Clips fooled so far"
    return curves(panels, looks, finish, labels, heading, dodge=0.01 * last) if panels else {}


def _scores(heading: str, profiles: Mapping[tuple[str, str], np.ndarray], looks: Looks) -> Files:
    from scipy.stats import t

    is_one_length = len({scores.shape[1] for scores in profiles.values()}) == 1
    panels: dict[str, dict[str, Curve]] = defaultdict(dict)
    for (name, model), scores in profiles.items():
        clips, length = scores.shape
        x = np.arange(length) if is_one_length else (np.arange(length) + 0.5) / length
        mean, reach = scores.mean(axis=0), np.zeros(length)
        if clips > 1:
            reach = t.ppf(0.975, clips - 1) * scores.std(axis=0, ddof=1) / clips**0.5
        panels[score_title(name)][model] = Curve(x, mean, (mean - reach).clip(0), mean + reach)

    def finish(axes: Axes) -> None:
        axes.axhline(1, color="grey", linewidth=0.5, zorder=0)
        axes.update_datalim([(axes.dataLim.x0, 0)])
        if is_one_length:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        else:
            axes.set_xticks([0, 0.5, 1], ["start", "middle", "end"])

    place = "Frame of the clip" if is_one_length else "Position in each model's clip"
    return curves(panels, looks, finish, (place, "Relative score"), heading)


def _positions(run: RunSummary) -> Files:
    """A panel for each model, at its largest eps and N."""
    panels: dict[str, dict[str, Tally]] = {}
    sparse = {key: t for key, t in run.tallies.items() if not (t.is_dense or t.is_fewest)}
    for model in dict.fromkeys(key.model for key in sparse):
        own = {key: tally for key, tally in sparse.items() if key.model == model}
        fits = [key for key, tally in own.items() if key.num_frames < tally.length] or own
        eps, count = max((key.eps, key.num_frames) for key in fits)
        title = f"{wrapped(model, 34)}\nup to N = {count} and eps {format_eps(eps)}"
        panels[title] = {
            wrapped(key.method, 14): tally
            for key, tally in own.items()
            if (key.eps, key.num_frames) == (eps, count)
        }
    if not panels:
        return {}
    columns = 1 if sum(map(len, panels.values())) <= 24 or len(panels) == 1 else 2
    rows = ceil(len(panels) / columns)
    lines = max(len(p) * (1.3 + max(name.count("\n") for name in p)) for p in panels.values())
    lines += 4 + max(title.count("\n") + 1 for title in panels)

    def draw(figure: Figure) -> None:
        grid = [figure.add_subplot(rows, columns, n + 1) for n in range(len(panels))]
        shares = [
            [[t.positions[n] / t.counts["clips"] for n in range(t.length)] for t in panel.values()]
            for panel in panels.values()
        ]
        most = max(np.max(one) for one in shares) or 1
        for axes, (title, panel), own in zip(grid, panels.items(), shares, strict=True):
            image = axes.imshow(
                own, aspect="auto", cmap="Blues", vmin=0, vmax=most, interpolation="none"
            )
            axes.set_yticks(range(len(panel)), panel)
            axes.set_title(title, fontsize=paper.POINTS + 0.5)
            axes.set_xlabel("Frame of the clip")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        bar = figure.colorbar(image, ax=grid, format=PercentFormatter(1, 0), aspect=10 + 10 * rows)
        bar.set_label("Clips")

    width = paper.COLUMN if columns == 1 else paper.PAGE
    return paper.for_paper(draw, width, max(rows * lines * paper.LINE, 1.3))


def _in_percent(axes: Axes) -> None:
    axes.set_ylim(-0.03, 1.03)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
