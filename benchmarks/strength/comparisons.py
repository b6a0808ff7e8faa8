"""Our own methods against each other: by budget, by goal, and behind defences."""

from dataclasses import replace

import numpy as np

import sva_jax as sva
from benchmarks.strength.arena import Arena
from sva_jax.reporting.tables import Table

METHODS = ["auto", "mog+pgd", "mog+apgd", "mog-s+apgd", "mog-g+apgd", "fri-g+pgd", "l21"]


def heading(arena: Arena, corner: str) -> list[str]:
    return [corner, *(f"N = {count}, {level}/255" for count, level in arena.budgets)]


def fooled_and_passes(result: sva.Result) -> str:
    return f"{result.success.sum()} ({np.mean(result.gradient_passes + result.forward_passes):.1f})"


def methods(arena: Arena, names: list[str], top_k: int = 1) -> Table:
    rows = [heading(arena, "Fooled (mean passes)")]
    for name in names:
        results = (arena.attack(budget, method=name, top_k=top_k) for budget in arena.budgets)
        rows.append([name, *map(fooled_and_passes, results)])
    return rows


def defended(arena: Arena, defence: sva.Defence) -> Table:
    """The unaware attack spends its whole effort on the bare model."""
    aware = arena.behind(defence)
    unaware, in_full = replace(aware, model=arena.model), sva.Auto(margin=None)
    rows = [heading(arena, f"Fooled of {len(aware.clips)}, behind {defence}")]
    for name, attacker, method in [("Unaware", unaware, in_full), ("Aware", aware, "auto")]:
        results = (attacker.attack(budget, method=method) for budget in arena.budgets)
        rows.append([name, *(str(aware.fools(result.adversarial).sum()) for result in results)])
    return rows
