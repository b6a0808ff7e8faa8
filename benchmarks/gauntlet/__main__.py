"""The default attack on models that only seem robust: python -m benchmarks.gauntlet

It needs no files. docs/hidden-gradients.md has the method.
"""

import argparse
import dataclasses

import numpy as np

import sva_jax as sva
from benchmarks.gauntlet.art_apgd import art_fools
from benchmarks.gauntlet.contest import contest
from benchmarks.gauntlet.disguises import DISGUISES
from sva_jax.cli.startup import start_jax
from sva_jax.datasets.motions import draw_motions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=DISGUISES, default=DISGUISES, metavar="KIND")
    parser.add_argument("--clips", type=int, default=16)
    parser.add_argument("--frames", type=int, default=4)
    parser.add_argument("--levels", type=int, default=8, help="eps, times 255")
    parser.add_argument("--art-steps", type=int, default=100)
    parser.add_argument("--art-clips", type=int, default=16)
    options = parser.parse_args()
    start_jax()

    demo = sva.load_model("demo")
    # As a user's own Flax model, about which the engine knows nothing.
    model = dataclasses.replace(demo, apply_fn=demo.apply_fn.module.apply)
    clips, labels = draw_motions(demo.spec, options.clips, seed=2)
    eps = options.levels / 255

    print("| Disguise | Clips | By hand | Default | Flagged | Routes | ART's APGD |")
    print("| --- | --: | --: | --: | --: | --- | --: |")
    for name in options.only:
        pair = DISGUISES[name](model)
        found = contest(pair, clips, labels, num_frames=options.frames, eps=eps)
        ours, art = (
            found.default,
            art_fools(pair.model, found, eps, options.art_steps, options.art_clips),
        )
        counts = found.by_hand.success, ours.success, ~ours.success & (ours.status != sva.Status.OK)
        routes = ", ".join(sva.Route(route).name.lower() for route in np.unique(ours.route))
        cells = (
            name,
            len(found.clips),
            *(x.sum() for x in counts),
            routes,
            art,
        )
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
