"""The tables that answer a paper's questions, all from the worst case."""

import itertools
from collections import defaultdict

import numpy as np

from sva_jax.reporting.cells import Figures, ReportSection, by_frames, percent, share, with_interval
from sva_jax.reporting.summary import RunSummary
from sva_jax.reporting.tallies import Tally, Trial
from sva_jax.reporting.worst_case import frames_allowed
from sva_jax.runs.eps import format_eps
from sva_jax.runs.outcomes import Outcome
from sva_jax.runs.statistics import paired_difference

WORST_CASE = "worst case"
FLAG_LEGEND = "* Some clips are flagged: an attack failed, but may have been blind. Never robust."

_CLASSES_SHOWN = 5
_KINDS = "direct", "unaware", "transfer"
_ROBUST_LEGEND = (
    "Percent of clips that are right when clean, and survive each of the run's attacks that "
    "changes at most N frames by at most eps, unaware and transferred ones included, with "
    "Wilson's 95% interval. A stronger attack can only lower it."
)
_METHODS_LEGEND = "Top-1 accuracy under attack, in percent. N is the number of frames attacked."
_INDIRECT_LEGEND = " Unaware and transferred attacks each have one row, for the worst of them."
_DIFFERENCE_LEGEND = (
    "The first model's robust accuracy minus the second's, in points, on the clips that both have "
    "right, with Newcombe's paired 95% interval and the number of those clips."
)
_FEWEST_LEGEND = (
    "Of the clips that began right, how many needed so many frames to be fooled. The mean is over "
    "the fooled clips. The median is over all but the flagged ones."
)
_CLASSES_LEGEND = (
    "Survival is the percent of a class's right clips that are robust in the worst case, averaged "
    "over every N and eps. With few clips in a class, the order is mostly chance."
)


def robust_accuracy(run: RunSummary) -> ReportSection:
    rows = []
    for victim, cases in run.worst.items():
        for budget, case in cases.items():
            clips, top5 = int(case.clips.sum()), case.robust_top5
            rows.append(
                {"model": str(victim), **budget._asdict(), "clips": clips}
                | {"clean_top1": int(case.right.sum()) / clips, "robust": int(case.robust.sum())}
                | share("robust_accuracy", int(case.robust.sum()), clips)
                | {"robust_top5": None if top5 is None else int(top5.sum()) / clips}
                | {"flagged": int(case.flagged.sum())}
            )
    table = by_frames(
        ["Model", "eps", "Clips", "Clean"],
        rows,
        lambda r: (r["model"], format_eps(r["eps"]), str(r["clips"]), percent(r["clean_top1"])),
        lambda row: with_interval(row, "robust_accuracy") + _flag(row),
    )
    legend = _with_flag_legend(_ROBUST_LEGEND, rows)
    return ReportSection("worst_case", "Robust accuracy", table, legend, rows, 1)


def methods_by_frames(run: RunSummary) -> ReportSection:
    """Each victim's attacks at each eps, and then their worst case."""
    same_row: dict[tuple[str, float, str, int], list[Tally]] = defaultdict(list)
    for trial, tally in sorted(run.trials.items(), key=lambda pair: _KINDS.index(pair[0].kind)):
        if trial.victim in run.worst and not tally.is_fewest:
            attack = _attack_label(trial), frames_allowed(trial, tally)
            same_row[str(trial.victim), trial.setting.eps, *attack].append(tally)
    groups: dict[tuple[str, float], list[Figures]] = defaultdict(list)
    for (model, eps, method, count), tallies in same_row.items():
        groups[model, eps].append({"method": method, "num_frames": count} | _together(tallies))
    rows = []
    for (model, eps), same in itertools.groupby(
        robust_accuracy(run).figures, lambda row: (row["model"], row["eps"])
    ):
        worst = [
            {"method": WORST_CASE}
            | {name: row[name] for name in ("num_frames", "clips", "flagged", "clean_top1")}
            | share("accuracy", row["robust"], row["clips"])
            for row in same
        ]
        rows += [{"model": model, "eps": eps, **row} for row in groups[model, eps] + worst]
    table = by_frames(
        ["Model", "Attack", "eps", "Clean"],
        rows,
        lambda r: (r["model"], r["method"], format_eps(r["eps"]), percent(r["clean_top1"])),
        lambda row: percent(row["accuracy"]) + _flag(row),
    )
    has_indirect = any(trial.kind != "direct" and trial.victim in run.worst for trial in run.trials)
    legend = _with_flag_legend(_METHODS_LEGEND + _INDIRECT_LEGEND * has_indirect, rows)
    return ReportSection("methods", "Single attacks", table, legend, rows)


def _attack_label(trial: Trial) -> str:
    labels = {"direct": trial.setting.method, "unaware": "unaware", "transfer": "transferred"}
    return labels[trial.kind]


def _together(tallies: list[Tally]) -> Figures:
    videos = np.concatenate([tally.videos for tally in tallies])
    outcomes = Outcome(*map(np.concatenate, zip(*(one.stacked for one in tallies), strict=True)))

    def clips_with(holds: np.ndarray) -> int:
        return len(np.unique(videos[holds]))

    clips = len(np.unique(videos))
    return (
        {"clips": clips, "flagged": clips_with(outcomes.flagged)}
        | {"clean_top1": (clips - clips_with(~outcomes.right)) / clips}
        | share("accuracy", clips - clips_with(~outcomes.robust), clips)
    )


def model_differences(run: RunSummary) -> ReportSection:
    rows = []
    for (base, of_base), (other, of_other) in itertools.combinations(run.worst.items(), 2):
        for budget in (budget for budget in of_base if budget in of_other):
            first, second = of_other[budget], of_base[budget]
            if (both := first.right & second.right).any():
                value, low, high, p = paired_difference(first.robust[both], second.robust[both])
                rows.append(
                    {"model": str(other), "minus": str(base), **budget._asdict()}
                    | {"clips": int(both.sum()), "difference": value}
                    | {"difference_low": low, "difference_high": high, "mcnemar_p": p}
                    | {"flagged": int((first.flagged | second.flagged)[both].sum())}
                )

    def cell(row: Figures) -> str:
        value, low, high = (100 * row[f"difference{end}"] for end in ("", "_low", "_high"))
        return f"{value:+z.1f} ({low:+z.0f} to {high:+z.0f}){_flag(row)}"

    table = by_frames(
        ["Model", "Minus", "eps", "Clips"],
        rows,
        lambda row: (row["model"], row["minus"], format_eps(row["eps"]), str(row["clips"])),
        cell,
    )
    legend = _with_flag_legend(_DIFFERENCE_LEGEND, rows)
    return ReportSection("differences", "Differences between models", table, legend, rows)


def frames_needed(run: RunSummary) -> ReportSection:
    """Its figures are the whole distribution, with a row for each N."""
    searches = {
        t: tally for t, tally in run.trials.items() if tally.is_fewest and t.kind == "direct"
    }
    longest = max((tally.length for tally in searches.values()), default=1)
    ends = [2**power for power in range((longest - 1).bit_length() + 1)]
    spans = [(end // 2 + 1, min(end, longest)) for end in ends]
    header = ["Model", "Method", "eps", "Clips", "Median", "Mean"]
    header += [f"{low}-{high}" if low < high else str(low) for low, high in spans]
    table, rows = [[*header, "Survived", "Flagged"]], []
    for trial, tally in searches.items():
        outcomes, (_, method, _, eps) = tally.stacked, trial.setting
        needed, right = outcomes.frames[outcomes.fooled], tally.counts["clean_top1"]
        decided = tally.counts["decided"]
        ordered = [*np.sort(needed), *[np.inf] * (decided - len(needed))]
        median = float(np.median(ordered)) if decided else np.nan
        table.append([
            *(str(trial.victim), method.removesuffix(", fewest frames")),
            *(format_eps(eps), str(right)),
            "-" if not decided else f"{median:g}" if median < np.inf else "never",
            f"{needed.mean():.2f}" if len(needed) else "-",
            *(str(((low <= needed) & (needed <= high)).sum()) for low, high in spans),
            *(str(decided - len(needed)), str(right - decided)),
        ])  # fmt: skip
        rows += [
            {"model": str(trial.victim), "method": method, "eps": eps, "num_frames": count}
            | {"clips": int((needed == count).sum()), "decided": decided}
            | share("fooled_within", int((needed <= count).sum()), decided)
            for count in range(1, tally.length + 1)
        ]
    return ReportSection("frames_needed", "Frames needed", table, _FEWEST_LEGEND, rows)


def classes(run: RunSummary) -> ReportSection:
    """Its table has each model's weakest and strongest, and its figures all."""
    table, rows = [["Model", "Class", "Among the", "Clips", "Right", "Survival"]], []
    for victim, cases in run.worst.items():
        videos = list(of_video := run.classes[victim.model])
        names, numbers = np.unique(list(of_video.values()), return_inverse=True)
        clips, right, robust = (  # each with a row for each budget, and a column for each class
            np.array([np.bincount(numbers, getattr(one, name)[videos]) for one in cases.values()])
            for name in ("clips", "right", "robust")
        )
        own: list[Figures] = [
            {"model": str(victim), "class": str(name), "clips": int(clips[:, n].max())}
            | {"right": int(right[:, n].max())}
            | {"survival": float(robust[:, n].sum() / right[:, n].sum())}
            for n, name in enumerate(names)
            if right[:, n].any()
        ]
        rows += (own := sorted(own, key=lambda row: (row["survival"], -row["right"])))
        if own and own[0]["survival"] < own[-1]["survival"]:
            shown = min(_CLASSES_SHOWN, len(own) // 2)
            better = [row for row in own if row["survival"] > own[shown - 1]["survival"]]
            best = sorted(better, key=lambda row: (-row["survival"], -row["right"]))
            table += [
                [
                    r["model"],
                    r["class"],
                    end,
                    str(r["clips"]),
                    str(r["right"]),
                    percent(r["survival"]),
                ]
                for end, some in [("weakest", own[:shown]), ("strongest", best[:shown])]
                for r in some
            ]
    title = "The weakest and strongest classes"
    return ReportSection("classes", title, table, _CLASSES_LEGEND, rows, 3)


def _flag(row: Figures) -> str:
    return "*" if row["flagged"] else ""


def _with_flag_legend(legend: str, rows: list[Figures]) -> str:
    return f"{legend} {FLAG_LEGEND}" if any(row["flagged"] for row in rows) else legend
