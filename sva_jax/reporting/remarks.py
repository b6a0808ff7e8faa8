"""The warnings and notes of a report."""

from collections.abc import Mapping

from sva_jax.reporting.merging import Run
from sva_jax.reporting.tallies import Tally, Trial
from sva_jax.reporting.worst_case import WHITE_BOX, WorstCases
from sva_jax.runs.eps import format_eps
from sva_jax.runs.growing import conflicts
from sva_jax.runs.statistics import chance_warning
from sva_jax.runs.store import Record, SettingKey, host_file
from sva_jax.wording import first_few

LeftOut = list[tuple[str, str]]

MARKS = {
    "short_video": "shorter than the model expects",
    "damaged_video": "damaged, so read as a player shows them",
}


def unfinished(runs: list[Run], left_out: LeftOut, settings: list[SettingKey]) -> list[str]:
    if not (videos := [video for video, why in left_out if why == "unfinished"]):
        return []
    absent = [
        name
        for run in runs
        for name in (host_file("records", host) for host in range(run.manifest["hosts"]))
        if not any((folder.path / name).exists() for folder in run.folders)
    ]
    hint = f" Not found: {', '.join(absent)}." if absent else ""
    attacks = first_few(list(dict.fromkeys(f"{key.method} on {key.model}" for key in settings)))
    return [
        f"Unfinished: records are missing for {_some(videos)}, under {attacks}.{hint} "
        "Run those again with the same --out, or add the other hosts' folders."
    ]


def doubts(models: Mapping[str, Record], trials: Mapping[Trial, Tally]) -> list[str]:
    found = []
    for title, model in models.items():
        own = [
            (trial, tally.counts)
            for trial, tally in trials.items()
            if trial.victim.model == title and trial.kind != "transfer"
        ]
        if plain := [counts for trial, counts in own if trial.victim.crf is None]:
            most = max(plain, key=lambda counts: counts["clips"])
            found.append(chance_warning(title, most["clean_top1"], most["clips"], model["classes"]))
        if flagged := sum(counts["flagged"] for _, counts in own):
            found.append(
                f"On {title}, {_count(flagged, 'attack')} failed with a zero or hidden gradient, "
                "NaN or infinity, or a random verdict too close to call. Such clips are "
                "flagged, and never count as robust."
            )
    return [doubt for doubt in found if doubt]


def stronger_than_white_box(worst: WorstCases) -> tuple[list[str], list[str]]:
    """Where another kind of attack fools more clips, and where it only fools some others."""
    beaten, helped = [], []
    for victim, cases in worst.items():
        kinds = dict.fromkeys(kind for case in cases.values() for kind in case.lost_to)
        for kind in (kind for kind in kinds if kind != WHITE_BOX):
            contests = []
            for budget, case in cases.items():
                if {kind, WHITE_BOX} <= case.lost_to.keys():
                    both = case.tried_by[kind] & case.tried_by[WHITE_BOX]
                    other, white = (case.lost_to[name] & both for name in (kind, WHITE_BOX))
                    lead, extra = int(other.sum() - white.sum()), int((other & ~white).sum())
                    contests.append((max(lead, 0), extra, int(white.sum()), budget))
            lead, extra, fooled, (eps, count) = max(contests, default=(0, 0, 0, (0, 0)))
            where = f"On {victim} at N = {count} and eps {format_eps(eps)}"
            if lead:
                beaten.append(
                    f"{where}, {kind} beats {WHITE_BOX}: it fools {_count(fooled + lead, 'clip')} "
                    f"against {fooled}. The white-box attack is too weak here, or the gradient "
                    "misleads it, so even the worst case may overstate robustness."
                )
            elif extra:
                helped.append(
                    f"{where}, {kind} fools {_count(extra, 'clip')} that {WHITE_BOX} does not. "
                    "The worst case counts both."
                )
    return beaten, helped


def shared_clips(tallies: Mapping[SettingKey, Tally], worst: WorstCases) -> list[str]:
    if len(worst) < 2 or len({frozenset(tally.outcomes) for tally in tallies.values()}) == 1:
        return []
    return [
        "Not every setting has every clip. At each N and eps, the worst case is on the clips that "
        "the models share. The tables of single methods have all of each one's clips."
    ]


def notes(
    runs: list[Run],
    tallies: Mapping[SettingKey, Tally],
    marked: Mapping[str, set[str]],
    left_out: LeftOut,
) -> list[str]:
    experiments = [run.manifest["experiment"] for run in runs]
    found = [f"Videos evaluated: {len(set().union(*(t.outcomes for t in tallies.values())))}."]
    if experiments[0]["targeted"]:
        found.append(
            "Targeted: a clip is fooled only if it reaches a wrong class drawn at random. An "
            "untargeted attack would leave fewer clips robust."
        )
    by_auto = {key.model for key, tally in tallies.items() if tally.is_auto}
    if others := list(dict.fromkeys(key.model for key in tallies if key.model not in by_auto)):
        found.append(
            f"The strongest method, auto, has not attacked {first_few(others)}. Add it to the run "
            "before you call a clip robust."
        )
    if any(tally.inherits for tally in tallies.values()):
        found.append(
            "A clip that was fooled within a smaller N or eps was not attacked again. Its frames, "
            "changes and cost under the larger are those of that attack."
        )
    if any(experiment["whole_video"] for experiment in experiments):
        found.append("Whole videos were attacked, so N and the changes are the videos' own.")
    for mark, names in marked.items():
        found += [f"Evaluated, but {MARKS[mark]}: {_some(sorted(names))}."] if names else []
    for reason in ("missing", "broken"):
        if videos := [video for video, why in left_out if why == reason]:
            found.append(f"Skipped as {reason}: {_some(videos)}.")
    if unmatched := {k: n for run in runs for k, n in run.manifest["unmatched_classes"].items()}:
        classes = _some(list(unmatched), "class", "classes")
        found.append(
            f"Left out, having no match in the model: {classes}; "
            f"videos in them: {sum(unmatched.values())}."
        )
    if different := [key for one in experiments[1:] for key in conflicts(experiments[0], one, {})]:
        found.append(f"The runs have other {', '.join(dict.fromkeys(different))}.")
    return found


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def _some(names: list[str], one: str = "video", many: str = "") -> str:
    return f"{_count(len(names), one, many)} ({first_few(names)})"
