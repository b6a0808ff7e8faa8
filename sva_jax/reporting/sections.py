"""A report's tables in order, and those that have a row for each setting."""

from sva_jax.reporting import answers
from sva_jax.reporting.cells import (
    Figures,
    ReportSection,
    number,
    percent,
    setting_cells,
    share,
    with_interval,
)
from sva_jax.reporting.summary import RunSummary
from sva_jax.reporting.tallies import MEASURES, Tally, Trial, Victim

_SETTING = ["Model", "Method", "eps", "N"]
_ACCURACIES = ("clean_top1", "clean_top5", "attacked_top1", "attacked_top5")
_SUCCESS = "Success is among the clips that began right and are not flagged"
_RESULTS_LEGEND = (
    "Accuracies are in percent. A clip is flagged if the attack failed with a status other than "
    f"OK, and is then never right under attack. {_SUCCESS}, with Wilson's 95% interval. Cost is "
    "gradient passes plus half the forward passes. Cost and queries are means over clips, for the "
    "top-1 attack. Routes count the clips by how the attack found its direction."
)
_CHANGES_LEGEND = (
    "Means over the fooled clips. The mean absolute perturbation (MAP) is in 8-bit levels. It, "
    "SSIM and PSNR (dB) are over the whole clip, unchanged frames included. The largest change is "
    "that of any clip."
)
_COMPRESSION_LEGEND = (
    "Clean and attacked videos are compressed alike. The aware attack had the encoder in its loop, "
    f"and the unaware one did not. {_SUCCESS}."
)
_TRANSFER_LEGEND = (
    "A row's model was attacked, and a column's judges the result. Each cell has the clips fooled, "
    "of those that the judge had right and that are not flagged."
)


def sections(run: RunSummary) -> dict[str, ReportSection]:
    """By name, the most important first. Those that the run did not measure are left out."""
    makers = [answers.robust_accuracy, answers.model_differences, answers.frames_needed]
    makers += [answers.methods_by_frames, _compression, _transfer, answers.classes]
    made = [make(run) for make in [*makers, _changes, _results]]
    return {one.name: one for one in made if one.figures or one.name == "report"}


def _results(run: RunSummary) -> ReportSection:
    def cells(row: Figures) -> list[str]:
        return [
            *(*setting_cells(row), str(row["clips"])),
            *(percent(row[name]) for name in _ACCURACIES),
            *(str(row["flagged"]), _fooled(row), _success(row)),
            *(number(row["cost"], 1), number(row["queries"], 0), row["routes"] or "-"),
        ]

    rows = [
        {**key._asdict(), **_shares(tally), "largest_change": tally.largest_change}
        | {name: tally.mean(name) for name in MEASURES}
        | {"routes": _routes(tally)}
        for key, tally in run.tallies.items()
    ]
    header = [*_SETTING, "Clips", "Clean top-1", "Clean top-5", "Attacked top-1", "Attacked top-5"]
    header += ["Flagged", "Fooled", "Success (95%)", "Cost", "Queries", "Routes"]
    table = [header, *map(cells, rows)]
    return ReportSection("report", "Every setting", table, _RESULTS_LEGEND, rows)


def _changes(run: RunSummary) -> ReportSection:
    def cells(row: Figures) -> list[str]:
        sizes = number(row["largest_change"], 0, 255), number(row["mean_change"], 3, 255)
        likeness = number(row["ssim"], 4), number(row["psnr"], 1)
        return [*setting_cells(row), str(row["fooled"]), *sizes, *likeness]

    rows = [
        {**key._asdict(), "fooled": tally.counts["fooled"], "largest_change": tally.largest_change}
        | {name: tally.mean(name, only_fooled=True) for name in ("mean_change", "ssim", "psnr")}
        for key, tally in run.tallies.items()
    ]
    table = [[*_SETTING, "Fooled", "Largest change", "MAP", "SSIM", "PSNR"], *map(cells, rows)]
    return ReportSection("changes", "Size of the change", table, _CHANGES_LEGEND, rows)


def _compression(run: RunSummary) -> ReportSection:
    def cells(row: Figures) -> list[str]:
        how = "none" if row["crf"] is None else str(row["crf"]), row["attack"]
        accuracies = percent(row["clean_top1"]), percent(row["attacked_top1"])
        outcome = str(row["flagged"]), _fooled(row), _success(row)
        return [*setting_cells(row), *how, *accuracies, *outcome]

    rows = []
    levels = sorted({trial.victim.crf for trial in run.trials if trial.victim.crf is not None})
    for key, plain in run.tallies.items():
        found = [
            (crf, attack, run.trials[trial])
            for crf in levels
            for attack, trial in [
                ("unaware", Trial(Victim(key.model, crf), "unaware", key)),
                ("aware", Trial(Victim(key.model, crf), "direct", key)),
            ]
            if trial in run.trials
        ]
        rows += [
            {**key._asdict(), "crf": crf, "attack": attack, **_shares(tally)}
            | {"queries": tally.mean("queries"), "routes": _routes(tally)}
            for crf, attack, tally in ([(None, "unaware", plain), *found] if found else [])
        ]
    header = [*_SETTING, "CRF", "Attack", "Clean top-1", "Attacked top-1", "Flagged", "Fooled"]
    table = [[*header, "Success (95%)"], *map(cells, rows)]
    return ReportSection("compression", "After H.264", table, _COMPRESSION_LEGEND, rows)


def _transfer(run: RunSummary) -> ReportSection:
    def cell(row: Figures | None) -> str:
        flagged = f", {row['flagged']} flagged" if row and row["flagged"] else ""
        return _fooled(row) + flagged if row else "-"

    table, rows = [[*_SETTING, *(f"On {judge}" for judge in run.models)]], list[Figures]()
    for key, own in run.tallies.items():
        tallies = {j: run.trials.get(Trial(Victim(j), "transfer", key)) for j in run.models}
        if any(tallies.values()):
            line = {
                judge: {**key._asdict(), "judge": judge, **_shares(tally)}
                for judge, tally in (tallies | {key.model: own}).items()
                if tally
            }
            table.append([*setting_cells(key._asdict()), *map(cell, map(line.get, run.models))])
            rows += line.values()
    return ReportSection("transfer", "Transfer", table, _TRANSFER_LEGEND, rows)


def _shares(tally: Tally) -> Figures:
    counts = tally.counts
    rate, low, high = share("success", counts["fooled"], counts["decided"]).values()
    return {
        "clips": counts["clips"],
        **{name: counts[name] / counts["clips"] for name in _ACCURACIES},
        **({} if tally.has_top5 else {"attacked_top5": None}),
        "flagged": counts["flagged"],
        "began_correct": counts["clean_top1"],
        "decided": counts["decided"],
        "fooled": counts["fooled"],
        "success_rate": rate,
        "success_low": low,
        "success_high": high,
    }


def _routes(tally: Tally) -> str:
    return ", ".join(f"{route} {clips}" for route, clips in tally.routes.most_common())


def _fooled(row: Figures) -> str:
    return f"{row['fooled']}/{row['decided']}"


def _success(row: Figures) -> str:
    return with_interval(row | {"success": row["success_rate"]}, "success")
