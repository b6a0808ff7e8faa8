"""The speed benchmark: python -m benchmarks.speed [--quick] [--out DIR] [--only TEXT ...]

Results are saved after each case, and the same command resumes. docs/benchmarks.md has the method.
"""

import argparse
import gc
import json
import os
import platform
import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the card

import jax

from benchmarks.speed import lanes, own_models
from benchmarks.speed.cold_start import cold_start, compiling
from benchmarks.speed.tables import Row, markdown
from benchmarks.speed.throughput import throughput
from benchmarks.speed.workload import CROPS, FURTHER_CROPS, Workload
from sva_jax.files import staged

Rows = list[Row]
Case = tuple[str, Callable[[], Rows]]

_HAS_TORCH = all(map(find_spec, ["torch", "torchvision"]))
_SEARCHES = {"fgsm": {"fri": 8, "fri-g": 4}, "pgd": {"fri-g": 2}}  # with N


def cases_with_torch(
    name: str, options: argparse.Namespace, done: dict[str, Rows]
) -> Iterator[Case]:
    from benchmarks.speed import against_torch as races

    side, rounds, batch = CROPS[name], options.rounds, options.batch
    main = Workload(name, 16 if options.quick else 32, side, batch)
    forms = ["eager", "channels-last"] + ["compiled"] * (not options.quick)
    yield (
        f"passes/{name}",
        partial(races.passes, main, rounds + 2, {"forward": forms, "gradient": forms}),
    )
    if f"passes/{name}" not in done:
        return  # it was left out, and the rest needs its winners
    best = tuple(row["form"] for row in done[f"passes/{name}"])
    yield f"passes/{name}/mog+pgd", partial(races.mog_pgd, main, rounds, best)
    if options.quick:
        return

    winners = {"forward": [best[0]], "gradient": [best[1]]}
    larger = Workload(name, 32, side, 4 * batch)
    yield f"passes/{name}/batch", partial(races.passes, larger, rounds, winners)
    # Without that case, PyTorch's trials might run in a slower way than they could.
    for attack, counts in _SEARCHES.items() if f"passes/{name}/batch" in done else ():
        trials_at_once = min(batch * (4 if _batching_pays(name, done) else 1), main.length // 2)
        yield (
            f"searches/{name}/{attack}",
            partial(races.searches, main, attack, counts, best, trials_at_once),
        )
    if find_spec("foolbox"):
        yield f"passes/{name}/foolbox", partial(races.dense_pgd, main, rounds - 1)
    is_emulated = jax.default_backend() == "cpu" and "bf16" not in _cpu_description()  # very slowly
    yield (
        f"bfloat16/{name}",
        partial(races.bfloat16, Workload(name, 4, side // 7) if is_emulated else main, rounds),
    )


def cases_of_every_model(options: argparse.Namespace) -> Iterator[Case]:
    """Against the publishers' own classes, of which GluonCV's are installed apart."""
    from benchmarks.speed import against_torch as races
    from benchmarks.speed import training

    forms = ["eager", "channels-last"]
    for name, side in FURTHER_CROPS.items() if find_spec("gluoncv") else ():
        load = Workload(name, 32, side, options.batch)
        yield f"models/{name}", partial(races.passes, load, options.rounds, {"gradient": forms})
    for name in CROPS:
        load = Workload(name, 32, 112, 2 * options.batch)  # the authors train at this size
        yield f"training/{name}", partial(training.step, load, options.rounds)


def _batching_pays(name: str, done: dict[str, Rows]) -> bool:
    """Whether PyTorch spends less on each clip in a batch four times as large."""
    one, four = (
        sum(row["torch"]["median"] for row in done[case])
        for case in (f"passes/{name}", f"passes/{name}/batch")
    )
    return four < 4 * one


def cases_without_torch(options: argparse.Namespace) -> Iterator[Case]:
    if jax.default_backend() != "cpu":
        for name, side in CROPS.items():
            load, batches = Workload(name, 32, side), sorted({1, options.batch})
            yield f"throughput/{name}", partial(throughput, load, batches, options.rounds)
    yield from own_models.cases(options.rounds)
    if not options.quick:
        yield from lanes.cases()
        yield "compiling/i3d", partial(compiling, Workload("i3d", 32, CROPS["i3d"]))
        yield "cold/i3d", partial(cold_start, "i3d", _HAS_TORCH)


def cases_of_transformers(options: argparse.Namespace) -> Iterator[Case]:
    if _HAS_TORCH and find_spec("transformers") and not options.quick:
        from benchmarks.speed import transformers

        yield from transformers.cases(options)


def _cpu_description() -> str:
    description = Path("/proc/cpuinfo")
    return description.read_text() if description.exists() else ""


def setting(options: argparse.Namespace) -> dict[str, Any]:
    text = _cpu_description()
    processor = re.search(r"model name\s*: (.*)", text)
    vectors = " with AVX-512" if "avx512f" in text else " with AVX2" if "avx2" in text else ""
    return {
        "CPU": f"{processor[1] if processor else platform.processor()}{vectors}",
        "cores": os.cpu_count(),
        "device": f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}",
        "Python": platform.python_version(),
        **{name: version(name) for name in ["jax", *["torch"] * _HAS_TORCH]},
        "mode": f"{'quick' if options.quick else 'full'}, batch {options.batch}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="16 frames, and no torch.compile")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"))
    parser.add_argument("--only", nargs="+", default=[""], help="the cases whose names match these")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch", type=int, default=1 if jax.default_backend() == "cpu" else 16)
    parser.add_argument("--videos", type=Path, nargs="+", help="real ones, for auto on X-CLIP")
    options = parser.parse_args()

    saved, results = options.out / "results.json", {"setting": setting(options), "cases": {}}
    if saved.exists():
        results = json.loads(saved.read_text())
        if results["setting"] != setting(options):
            parser.error(f"{saved} is from another machine, version or mode. Choose another --out.")
    done = results["cases"]
    groups = [cases_with_torch(name, options, done) for name in CROPS if _HAS_TORCH]
    groups += [cases_of_every_model(options)] if _HAS_TORCH and not options.quick else []
    groups += [cases_of_transformers(options), cases_without_torch(options)]
    for case, measure in (case for group in groups for case in group):
        if case not in done and any(re.search(pattern, case) for pattern in options.only):
            print(case, flush=True)
            done[case] = measure()
            with staged(saved) as draft:
                draft.write_text(json.dumps(results, indent=1))
            (options.out / "results.md").write_text(markdown(results))
            gc.collect()
    print(markdown(results))


if __name__ == "__main__":
    main()
