"""How strong the attacks are: python -m benchmarks.strength CONFIG [--only PART ...]

CONFIG names a dataset and one model, as for `sva evaluate`. The same command resumes.
docs/strength.md has the method.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sva_jax as sva
from benchmarks.strength import outside, races
from benchmarks.strength.arena import Arena, Records
from sva_jax.cli.startup import start_jax
from sva_jax.evaluation.config import load_config
from sva_jax.files import staged
from sva_jax.reporting.tables import Table, markdown_table
from sva_jax.runs.statistics import wilson_interval

_PAPER = {"pixels": "float32"}  # as the authors do, they attack clips that are never rounded
_IN_FULL: Any = {"frames": 1, "top5": True}
_COUNTS = [1, 2, 4, 8]


def first_frame(arena: Arena, levels: list[int]) -> Table:
    ours = arena.evaluate("auto", levels, methods="auto", frames=1)
    theirs = arena.evaluate("mog", levels, methods="mog+pgd", frames=[1, 2], **_PAPER)
    return _table(arena, ours | theirs)


def greedy(arena: Arena, levels: list[int]) -> Table:
    """Against the paper's best, and against its PGD with as many gradients as auto spends."""
    runs = arena.evaluate("auto", levels, methods="auto", frames=1)
    for (*_, level), records in list(runs.items()):
        passes = round(_mean(records, "gradient_passes"))
        longer = sva.Method(sva.TopN(sva.MoG()), sva.PGD(steps=max(passes - 1, 1)))
        found = arena.evaluate(f"longer-{level}", [level], methods=longer, frames=1, **_PAPER)
        runs[f"mog+pgd, {longer.attack.steps} steps", 1, level] = found.popitem()[1]
    runs |= arena.evaluate("fri-g", levels, methods="fri-g+pgd", frames=1, **_PAPER)
    return _table(arena, runs)


def curve(arena: Arena, levels: list[int]) -> Table:
    runs = arena.evaluate("curve", levels[:1], methods=["auto", "mog+pgd"], frames=_COUNTS)
    sva.write_report(arena.folder / "curve")
    return _table(arena, runs)


def targeted(arena: Arena, levels: list[int]) -> Table:
    options: Any = {"frames": 4, "targeted": True, "limit": 12}
    ours = arena.evaluate("targeted-auto", levels[-1:], methods="auto", **options)
    theirs = arena.evaluate("targeted-mog", levels[-1:], methods="mog+pgd", **options, **_PAPER)
    return _table(arena, ours | theirs)


def sparse(arena: Arena, levels: list[int]) -> Table:
    runs = arena.evaluate("l21", levels[-1:], methods="l21", **_IN_FULL)
    return _table(arena, runs | arena.evaluate("in-full", levels[-1:], **_IN_FULL))


def whole_video(arena: Arena, levels: list[int]) -> Table:
    runs = {}
    for name, title, is_whole in [("in-full", "the crop", False), ("whole", "the video", True)]:
        found = arena.evaluate(name, levels[-1:], whole_video=is_whole, **_IN_FULL)
        runs[f"auto, on {title}", 1, levels[-1]] = found.popitem()[1]
    return _table(arena, runs)


def _table(arena: Arena, runs: dict[tuple[str, int, int], Records]) -> Table:
    rows = [["Method", "eps", "N", "Fooled (95%)", "Of those held out", "Mean cost"]]
    for (method, count, level), records in sorted(runs.items(), key=lambda run: run[0][2]):
        held_out = [record for record in records if record["video"] in arena.held_out]
        fooled, total = sum(record["success"] for record in records), len(records)
        low, high = wilson_interval(fooled, total)
        rows.append([
            *(method, f"{level}/255", str(count), f"{fooled}/{total} ({low:.0%} to {high:.0%})"),
            f"{sum(record['success'] for record in held_out)}/{len(held_out)}",
            f"{_mean(records, 'cost'):.1f}",
        ])  # fmt: skip
    return rows


def _mean(records: Records, key: str) -> float:
    return sum(record[key] for record in records) / len(records)


# Each part, and whether it is dear enough to use the smaller crop.
PARTS: dict[str, tuple[Callable[[Arena, list[int]], Table], bool]] = {
    "first-frame": (first_frame, False),
    "greedy": (greedy, True),
    "curve": (curve, True),
    "targeted": (targeted, True),
    "paper-time": (races.paper_setting, False),
    "batches": (races.batches, True),
    "art": (races.against_art, True),
    "sparse": (sparse, True),
    "whole-video": (whole_video, True),
    "whole-video-time": (races.whole_video, False),
    "compression": (outside.compression, True),
    "transfer": (outside.transfer, True),
    "defences": (outside.defences, True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--out", type=Path, default=Path("benchmark-results/strength"))
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--levels", nargs="+", type=int, default=[1, 2], help="eps, times 255")
    parser.add_argument("--small-crop", type=int, default=128, help="for the dear comparisons")
    options = parser.parse_args()
    start_jax()

    config, arenas = load_config(options.config), {}
    for name in options.only:
        measure, is_dear = PARTS[name]
        if is_dear not in arenas:
            arenas[is_dear] = Arena(config, options.out, options.small_crop if is_dear else None)
        arena = arenas[is_dear]
        saved = arena.folder / f"{name}-{'-'.join(map(str, options.levels))}.json"
        if not saved.exists():
            table = measure(arena, options.levels)
            with staged(saved) as draft:
                draft.write_text(json.dumps(table))
        table = json.loads(saved.read_text())
        print(f"### {name}: {arena.title}\n\n{markdown_table(table)}\n", flush=True)


if __name__ == "__main__":
    main()
