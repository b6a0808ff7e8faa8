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
from sva_jax.figures import rendered, shortened, wrapped
from sva_jax.runs.scores import score_name, score_title
from sva_jax.video_attack.showing import CHOSEN, LABEL, PLAIN, gain_of, magnified

_MOST_FRAMES_SHOWN = 4
_CLASSES_SHOWN = 5
_FRAME, _CHARTS = 2.7, 2.5  # inches


def draw_summary(
    record: dict[str, Any], clean: np.ndarray, result: Result, class_names: Sequence[str]
) -> bytes:
    """A PNG. `record` is result.json's content, and `result` that of one clip."""
    shown = record["frames"][:_MOST_FRAMES_SHOWN] or [len(clean) // 2]
    frames_height = 3 * _FRAME if len(shown) > 1 else 1.4 * _FRAME

    def draw(figure: Figure) -> None:
        figure.suptitle(_title(record), fontsize=13)
        rows = figure.add_gridspec(2, 1, height_ratios=[frames_height, _CHARTS])
        frames, charts = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
        _draw_frames(frames, record, clean, np.asarray(result.adversarial), shown)
        scores, before, after = charts.subplots(1, 3, width_ratios=[2, 1, 1])
        _draw_scores(scores, record)
        kept = record["label"], record["clean_class"], record["target"]
        _draw_prediction(before, "Before", result.clean_logits, class_names, kept)
        _draw_prediction(after, "After", result.logits, class_names, kept)

    return rendered(draw, 4 * _FRAME + 0.6, frames_height + _CHARTS + 0.7)["png"]


def _title(record: dict[str, Any]) -> str:
    settings = record["settings"]
    verdict = {
        "fooled": f"fooled: {record['clean_class']} → {record['adversarial_class']}",
        "survived": f"survived: {record['adversarial_class']}",
        "inconclusive": f"inconclusive: {record['status'].replace('_', ' ')}",
        "nothing to attack": f"nothing to attack: {record['reason']}",
    }[record["outcome"]]
    if record["target"] is not None:
        verdict += f" (target: {record['target']})"
    if settings["top_k"] > 1:
        verdict += f" (goal: top {settings['top_k']})"
    model = " + ".join(filter(None, [settings["model"], settings["defence"]]))
    how = (
        f"{model}, {settings['method']}, {len(record['frames'])} of "
        f"{len(record['scores'])} frames, eps {settings['eps_in_levels']}/255"
    )
    heading = f"{shortened(PurePath(record['video']).name, 70)} ({shortened(how, 120)})"
    return f"{wrapped(heading, 100)}\n{shortened(verdict, 100)}"


def _draw_scores(axes: Axes, record: dict[str, Any]) -> None:
    scores, frames = np.array(record["scores"]), record["frames"]
    axes.set(
        xlabel="Frame of the clip; the attacked ones are orange", xlim=(-0.7, len(scores) - 0.3)
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if scores.any():
        # FRI's scores are losses, often far below zero: bars from zero would all look alike.
        floor = 0 if scores.min() >= 0 else scores.min() - 0.1 * (np.ptp(scores) or 1)
        heights = scores - floor
        name = score_name(record["settings"]["method_parts"], record["route"])
        axes.set_title(wrapped(score_title(name), 60), fontsize=10)
    else:
        floor, heights = 0, np.ones_like(scores)
        axes.set_yticks([])
        axes.set_title("This method gives no scores", fontsize=10)
    axes.bar(range(len(scores)), heights, bottom=floor, color=PLAIN)
    if frames:
        axes.bar(frames, heights[frames], bottom=floor, color=CHOSEN)


def _draw_frames(
    panel: SubFigure,
    record: dict[str, Any],
    clean: np.ndarray,
    attacked: np.ndarray,
    shown: list[int],
) -> None:
    """A column for each frame, or one row if there is only one."""
    gain = gain_of(record)
    names = "Clean", "Attacked", f"Change \N{MULTIPLICATION SIGN} {gain}"
    grid = panel.subplots(3, len(shown)).T if len(shown) > 1 else [panel.subplots(1, 3)]
    for column, frame in zip(grid, sorted(shown), strict=True):
        pictures = clean[frame], attacked[frame], magnified(clean[frame], attacked[frame], gain)
        for axes, picture, name in zip(column, pictures, names, strict=True):
            axes.imshow(picture, interpolation="nearest" if len(picture) < 100 else None)
            axes.set(xticks=[], yticks=[], frame_on=False, title=f"{name}, frame {frame}")
            axes.title.set_fontsize(10)
    if len(record["frames"]) > len(shown):
        picked = f"The first {len(shown)} of the {len(record['frames'])} frames picked"
        panel.supxlabel(picked, fontsize=10)


def _draw_prediction(
    axes: Axes, title: str, logits: Any, class_names: Sequence[str], kept: Sequence[str | None]
) -> None:
    """The likeliest classes, and those of `kept` wherever they rank. Its first is the label."""
    ranked = list(enumerate(top_classes(logits, class_names, len(class_names)), 1))
    always = [(rank, entry) for rank, entry in ranked if entry["class"] in kept][: len(kept)]
    others = [pair for pair in ranked[:_CLASSES_SHOWN] if pair not in always]
    shown = sorted(always + others[: _CLASSES_SHOWN - len(always)], key=lambda pair: pair[0])
    for place, (rank, entry) in enumerate(shown):
        is_label, probability = entry["class"] == kept[0], entry["probability"]
        axes.barh(place, probability, 0.3, color=LABEL if is_label else PLAIN, align="edge")
        style: Any = {"color": LABEL if is_label else "black", "fontsize": 9, "va": "bottom"}
        axes.text(0, place - 0.04, f"{rank}. {shortened(entry['class'], 24)}", **style)
        axes.text(1, place - 0.04, f"{probability:.1%}", ha="right", **style)
    axes.set(title=title, xlim=(0, 1), ylim=(_CLASSES_SHOWN - 0.5, -0.7), yticks=[])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.spines["left"].set_visible(False)
    axes.title.set_fontsize(10)
