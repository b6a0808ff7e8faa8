"""`sva demo`."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from sva_jax.cli import options, startup
from sva_jax.cli.attack import attack_and_save
from sva_jax.cli.terminal import output, printable
from sva_jax.files import staged
from sva_jax.video_attack.destinations import check_free

_MOTION, _FRAMES, _EPS = "growing", 6, 2 / 255
_COLOUR = 0.4, 0.3, 0  # far bolder than eps, so that the change is hard to see


def demo(
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where to save.", show_default="a new sva-demo folder"),
    ] = None,
    seed: options.Seed = 0,
) -> None:
    """Run the whole job on a drawn clip and a small built-in model. Needs no network or files."""
    names = itertools.chain(["sva-demo"], (f"sva-demo-{n}" for n in itertools.count(2)))
    folder = out or next(Path(name) for name in names if not Path(name).exists())
    check_free(folder, overwrite=False)

    import numpy as np

    from sva_jax.datasets.motions import MOTIONS, draw_motion
    from sva_jax.methods.names import DEFAULT_METHOD, as_method
    from sva_jax.video.writing import write_clip
    from sva_jax.video_attack.one_video import Settings
    from sva_jax.video_attack.preview import slides, write_gif

    model = startup.open_model("demo", None)
    assert model.spec is not None
    output.print(f"The model tells {len(MOTIONS)} motions apart. This clip's flower is {_MOTION}.")
    label = list(MOTIONS).index(_MOTION)
    settings = Settings("demo", None, as_method(DEFAULT_METHOD), _FRAMES, _EPS, seed, label)
    video = folder / f"{_MOTION}.mkv"
    write_clip(video, draw_motion(_MOTION, model.spec, np.random.default_rng(seed), _COLOUR))
    done = attack_and_save(video, model, settings, folder, overwrite=True)
    clips = done.attacked.sampled.clip, np.asarray(done.attacked.result.adversarial)
    with staged(folder / "preview.gif") as draft:
        write_gif(draft, slides(done.record(), *clips))
    output.print(f"Look at {printable(folder / 'preview.mp4')} and summary.png")
