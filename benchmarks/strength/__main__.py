"""How strong the attacks are: python -m benchmarks.strength CONFIG PART ... --budgets N:LEVELS ...

CONFIG names a dataset and one model, as for `sva evaluate`. docs/strength.md has the method.
"""

import argparse
from importlib import import_module
from pathlib import Path
from typing import Any

import sva_jax as sva
from benchmarks.strength import comparisons
from benchmarks.strength.arena import Arena
from sva_jax.cli.startup import start_jax
from sva_jax.evaluation.config import load_config
from sva_jax.reporting.tables import markdown_table


def _with_torch(module: str) -> Any:
    return import_module(f"benchmarks.strength.{module}")


PARTS = {
    "methods": lambda arena, o: comparisons.methods(arena, o.methods, o.top_k),
    "noise": lambda arena, o: comparisons.defended(arena, sva.GaussianNoise(o.noise)),
    "h264": lambda arena, o: comparisons.defended(arena, sva.H264(23)),
    "autoattack": lambda arena, o: _with_torch("published").autoattack(arena, *o.targets),
    "square": lambda arena, o: _with_torch("published").square(arena, o.queries),
    "art": lambda arena, o: _with_torch("races").against_art(arena),
}


def _pair(text: str) -> tuple[int, int]:
    first, second = map(int, text.split(":"))
    return first, second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--budgets", nargs="+", type=_pair, default=[(1, 1)], metavar="N:LEVELS")
    parser.add_argument("--weights", help="replaces the config's")
    parser.add_argument("--clips", type=int, help="the most to attack")
    parser.add_argument("--every", type=int, default=1, help="take only every so many videos")
    parser.add_argument("--methods", nargs="+", default=comparisons.METHODS)
    parser.add_argument("--top-k", type=int, default=1)
    parser.add_argument("--noise", type=float, default=0.03)
    parser.add_argument("--targets", type=_pair, default=(9, 100), metavar="CLASSES:STEPS")
    parser.add_argument("--queries", type=int, default=sva.Square().queries)
    options = parser.parse_args()
    start_jax()

    config = load_config(options.config, weights=options.weights)
    arena = Arena.of(config, options.clips, options.every, options.budgets)
    for name in options.parts:
        table = markdown_table(PARTS[name](arena, options), text_columns=1)
        print(f"### {name}: {arena.title}\n\n{table}\n", flush=True)


if __name__ == "__main__":
    main()
