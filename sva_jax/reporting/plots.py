"""A run's two plots, with a panel for each model and eps."""

from collections import defaultdict
from collections.abc import Callable
from math import ceil

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter

from sva_jax.figures import png, shortened
from sva_jax.reporting.summary import RunSummary, Tally
from sva_jax.runs.eps import format_eps

Panel = dict[str, dict[int, Tally]]  # by method, then by N

_LINES = [("-", "o"), ("--", "s"), (":", "^"), ("-.", "D")]


def accuracy_plot(run: RunSummary) -> bytes:
    """Top-1 accuracy against N. The colour tells the search, and the line the attack."""
    names = [method.partition("+") for method in dict.fromkeys(key.method for key in run.tallies)]
    searches, attacks = (list(dict.fromkeys(name[part] for name in names)) for part in (0, 2))

    def draw(axes: Axes, model: str, panel: Panel) -> None:
        fullest = max(
            (t.counts for by_n in panel.values() for t in by_n.values()), key=lambda c: c["clips"]
        )
        clean = axes.axhline(fullest["clean_top1"] / fullest["clips"], color="grey", linewidth=1)
        lines = [clean]
        for method, by_count in panel.items():
            search, _, attack = method.partition("+")
            line, marker = _LINES[attacks.index(attack) % len(_LINES)]
            colour = mpl.colormaps["tab10"](searches.index(search) % 10)
            shares = {
                n: t.counts["attacked_top1"] / t.counts["clips"]
                for n, t in sorted(by_count.items())
            }
            lines += axes.plot(
                *zip(*shares.items(), strict=True),
                color=colour,
                linestyle=line,
                marker=marker,
                markersize=5,
                alpha=0.85,
            )
        counts = sorted({count for by_count in panel.values() for count in by_count})
        axes.set_xscale("log", base=2)
        axes.set_xticks(counts, map(str, counts))
        axes.set(
            xlabel="Frames attacked, N",
            ylabel=f"Top-1 accuracy ({fullest['clips']} clips)",
            ylim=(-0.03, 1.03),
        )
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        labels = ["clean", *(shortened(method, 24) for method in panel)]
        axes.legend(
            lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9
        )

    return _panels(run, draw, height=max(3.6, 0.9 + 0.21 * len(names)))


def positions_plot(run: RunSummary) -> bytes:
    """How often each frame of the clip is chosen, at the largest N."""

    def draw(axes: Axes, model: str, panel: Panel) -> None:
        length = run.manifest["experiment"]["models"][model]["spec"]["num_frames"]
        count = max(count for by_count in panel.values() for count in by_count)
        tallies = {
            method: by_count[count] for method, by_count in panel.items() if count in by_count
        }
        shares = [
            [t.positions[frame] / t.counts["clips"] for frame in range(length)]
            for t in tallies.values()
        ]
        image = axes.imshow(
            np.array(shares), aspect="auto", cmap="Blues", vmin=0, vmax=1, interpolation="nearest"
        )
        axes.set_yticks(range(len(tallies)), [shortened(method, 24) for method in tallies])
        axes.set_xlabel(f"Frame of the clip, at N = {count}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.figure.colorbar(
            image, ax=axes, label="Clips that chose it", format=PercentFormatter(1)
        )

    return _panels(
        run, draw, height=max(2.2, 1.1 + 0.23 * len({key.method for key in run.tallies}))
    )


def _panels(run: RunSummary, draw: Callable[[Axes, str, Panel], None], height: float) -> bytes:
    panels: dict[tuple[str, float], Panel] = defaultdict(lambda: defaultdict(dict))
    for key, tally in run.tallies.items():
        panels[key.model, key.eps][key.method][key.num_frames] = tally
    columns, rows = min(len(panels), 2), ceil(len(panels) / 2)

    def draw_all(figure: Figure) -> None:
        for place, ((model, eps), panel) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, place)
            axes.set_title(
                f"{shortened(model, 24)} on {shortened(run.title, 30)}, eps {format_eps(eps)}",
                fontsize=11,
            )
            draw(axes, model, panel)

    return png(draw_all, 6.4 * columns, height * rows)
