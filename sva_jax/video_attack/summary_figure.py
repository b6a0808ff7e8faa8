"""The picture of one attack: where in time, what changed, and what the model then saw."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from sva_jax.core.classes import top_classes
from sva_jax.core.result import Result
from sva_jax.figures import png, shortened

_PLAIN, _CHOSEN, _LABEL = "#b8c0c8", "#d55e00", "#0072b2"
_MOST_FRAMES_SHOWN = 8


def draw_summary(
    record: dict[str, Any], clean: np.ndarray, result: Result, class_names: Sequence[str]
) -> bytes:
    """A PNG. `record` is result.json's content, and `result` that of one clip."""

    def draw(figure: Figure) -> None:
        figure.suptitle(_title(record), fontsize=12)
        layout = figure.add_gridspec(2, 2, height_ratios=[2, 4.2], width_ratios=[frames_width, 5])
        _draw_scores(figure.add_subfigure(layout[0, :]).subplots(), record)
        frames_panel = figure.add_subfigure(layout[1, 0])
        _draw_frames(frames_panel, record, clean, np.asarray(result.adversarial), shown)
        before, after = figure.add_subfigure(layout[1, 1]).subplots(2, 1, sharex=True)
        _draw_prediction(before, "Before", result.clean_logits, class_names, record["label"])
        _draw_prediction(after, "After", result.logits, class_names, record["label"])

    shown = record["frames"][:_MOST_FRAMES_SHOWN] or [len(clean) // 2]
    frames_width = 1.45 * len(shown) + 0.4
    return png(draw, width=max(9, frames_width + 5), height=7)


def _title(record: dict[str, Any]) -> str:
    settings = record["settings"]
    verdict = {
        "fooled": f"fooled: {record['clean_class']} → {record['adversarial_class']}",
        "survived": f"not fooled: {record['adversarial_class']}",
        "inconclusive": f"inconclusive: {record['status'].replace('_', ' ')}",
        "nothing to attack": f"nothing to attack: {record['reason']}",
    }[record["outcome"]]
    if record["target"] is not None:
        verdict += f" (target: {record['target']})"
    how = (
        f"{settings['model']}, {settings['method']}, {len(record['frames'])} of "
        f"{len(record['scores'])} frames, eps {settings['eps_in_levels']}/255"
    )
    return f"{shortened(PurePath(record['video']).name, 70)} ({how})\n{shortened(verdict, 110)}"


def _draw_scores(axes: Axes, record: dict[str, Any]) -> None:
    scores, frames = np.array(record["scores"]), record["frames"]
    axes.set(xlabel="Frame of the clip", xlim=(-0.7, len(scores) - 0.3))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if scores.any():
        # FRI's scores are losses, often far below zero: bars from zero would all look alike.
        floor = 0 if scores.min() >= 0 else scores.min() - 0.1 * (np.ptp(scores) or 1)
        heights = scores - floor
        axes.set_ylabel("Score on the clean clip")
    else:
        floor, heights = 0, np.ones_like(scores)
        axes.set(yticks=[], ylabel="No scores")
    axes.bar(range(len(scores)), heights, bottom=floor, color=_PLAIN)
    if frames:
        axes.bar(frames, heights[frames], bottom=floor, color=_CHOSEN, label="Attacked frames")
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.97), frameon=False)


def _draw_frames(
    panel: SubFigure,
    record: dict[str, Any],
    clean: np.ndarray,
    attacked: np.ndarray,
    shown: list[int],
) -> None:
    gain = 127 // max(record["largest_change_in_levels"], 1)
    grid = panel.subplots(3, len(shown), squeeze=False)
    for column, frame in zip(grid.T, sorted(shown), strict=True):
        change = attacked[frame].astype(int) - clean[frame]
        pictures = clean[frame], attacked[frame], np.clip(128 + gain * change, 0, 255)
        for axes, picture in zip(column, pictures, strict=True):
            axes.imshow(
                picture.astype(np.uint8), interpolation="nearest" if len(picture) < 100 else None
            )
            axes.set(xticks=[], yticks=[], frame_on=False)
        column[0].set_title(f"Frame {frame}", fontsize=10)
    names = "Clean", "Attacked", f"Change \N{MULTIPLICATION SIGN} {gain}"
    for axes, name in zip(grid[:, 0], names, strict=True):
        axes.set_ylabel(name)
    if len(record["frames"]) > len(shown):
        panel.supxlabel(f"The first {len(shown)} frames picked", fontsize=10)


def _draw_prediction(
    axes: Axes, title: str, logits: Any, class_names: Sequence[str], label: str
) -> None:
    best = top_classes(logits, class_names, 5)
    colours = [_LABEL if entry["class"] == label else _PLAIN for entry in best]
    bars = axes.barh(range(len(best)), [entry["probability"] for entry in best], color=colours)
    axes.bar_label(bars, fmt="{:.1%}", padding=3)
    axes.set_yticks(range(len(best)), [shortened(entry["class"], 26) for entry in best])
    axes.set(title=title, xlim=(0, 1.25), xticks=[0, 0.5, 1])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.invert_yaxis()
