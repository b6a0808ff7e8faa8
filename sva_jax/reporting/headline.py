"""Robust accuracy on one screen."""

from collections.abc import Sequence

import numpy as np

from sva_jax.reporting.answers import robust_accuracy
from sva_jax.reporting.cells import Figures, percent, with_interval
from sva_jax.reporting.summary import RunSummary
from sva_jax.runs.eps import format_eps

WIDTH, HEIGHT = 80, 23

_MOST_COUNTS = 4
_FIXED_LINES = 6  # above and below the models'


def headline(run: RunSummary, height: int = HEIGHT) -> list[str]:
    """At most `height` lines. Only those with a name can be wider than the screen."""
    if not (rows := robust_accuracy(run).figures):
        return []
    room = max(height - _FIXED_LINES, 2)
    models = list(dict.fromkeys(row["model"] for row in rows))[: room // 2]
    counts = _spread(sorted({row["num_frames"] for row in rows}), _MOST_COUNTS)
    lines = [
        f"Robust accuracy on {run.title}",
        f"In % (95% interval), for each clip's worst case over {_attacks(run)}",
        _line("eps", "Clips", "Clean", [f"N = {count} " for count in counts]),
    ]
    shown: list[Figures] = []
    for model in models:
        groups: dict[tuple[float, int], dict[int, Figures]] = {}
        for row in (row for row in rows if row["model"] == model and row["num_frames"] in counts):
            groups.setdefault((row["eps"], row["clips"]), {})[row["num_frames"]] = row
        lines.append(model)
        for eps, clips in _spread(list(groups), room // len(models) - 1):
            shown += (own := groups[eps, clips]).values()
            cells = [_cell(own[count]) if count in own else "- " for count in counts]
            lines.append(_line(_eps(eps), str(clips), percent(shown[-1]["clean_top1"]), cells))
    if any(row["flagged"] for row in shown):
        lines.append("* Some clips are flagged, and do not count as robust.")
    if len(shown) < len(rows):
        lines.append(f"These are {len(shown)} of {len(rows)} figures. The report has them all.")
    if run.warnings:
        lines.append(
            f"Read the warning{'s' * (len(run.warnings) > 1)} above before you quote this."
        )
    return lines


def _attacks(run: RunSummary) -> str:
    names = {trial.setting.method if trial.kind == "direct" else trial.kind for trial in run.trials}
    return text if len(text := ", ".join(sorted(names))) <= 27 else f"{len(names)} kinds of attack"


def _cell(row: Figures) -> str:
    return with_interval(row, "robust_accuracy") + ("*" if row["flagged"] else " ")


def _eps(eps: float) -> str:
    return text if len(text := format_eps(eps)) <= 7 else f"{eps:.3g}"


def _line(eps: str, clips: str, clean: str, cells: list[str]) -> str:
    return f"{eps:>7}{clips:>7}{clean:>6}{''.join(f'{cell:>15}' for cell in cells)}".rstrip()


def _spread[Value](values: Sequence[Value], most: int) -> list[Value]:
    """Evenly, from the last, which is where a model is weakest, to the first."""
    places = np.linspace(len(values) - 1, 0, min(most, len(values))).round().astype(int)
    return [values[place] for place in sorted(places)]
