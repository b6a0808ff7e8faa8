"""What the commands share: the model's options, and JAX's set-up."""

import contextlib
import os
from typing import TYPE_CHECKING, Annotated

import typer

from sva_jax.files import cache_folder

if TYPE_CHECKING:
    from sva_jax.core.classifier import Classifier

Model = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="One from sva models, or your own as package.module:factory.",
        show_default="i3d, or the one in the weights",
    ),
]
Weights = Annotated[
    str | None,
    typer.Option(
        metavar="PATH",
        help="A checkpoint file or folder, a published variant, or 'random'.",
        show_default="the publisher's best, downloaded once",
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
WholeVideo = Annotated[
    bool, typer.Option("--whole-video", help="Attack the video's own pixels, not the model's crop.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the random start.")]


def keep_compiled_code() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has placed it already."""
    import jax

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        with contextlib.suppress(OSError):  # a read-only cache only costs time
            folder = cache_folder() / "compiled"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # JAX runs what it finds here
            jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def open_model(name: str | None, weights: str | None) -> "Classifier":
    from sva_jax.models import factories

    keep_compiled_code()
    return factories.open_model(name, weights)
