"""`sva models` and `sva convert`."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

import typer

from sva_jax.cli import options
from sva_jax.cli.terminal import activity, output, print_table, printable
from sva_jax.files import cache_folder, local_path


def models() -> None:
    """List the models, their published weights, and what is in the cache."""
    from sva_jax.models.weights.sources import is_at_hand
    from sva_jax.models.zoo import ZOO, model_name

    rows = [["Model", "Weights", "Input", "Top-1", "Licence", "Cached"]]
    for architecture, port in ZOO.items():
        shape = "x".join(map(str, port.preprocessing.spec.shape[:3]))
        for name, variant in port.variants.items():
            top_1 = "-" if variant.top_1 is None else f"{variant.top_1:.1f}"
            cached = "yes" if is_at_hand(architecture, name) else "no"
            rows.append([model_name(architecture), name, shape, top_1, port.licence, cached])
    print_table(rows, keys=2)
    output.print("Top-1 is the publisher's own figure on Kinetics-400, from many views of a video.")
    output.print("Weights may also carry their training data's terms, as ircsn_152's do IG-65M's.")
    output.print(
        f"A model's first weights are its default. The cache is {printable(cache_folder())}"
    )


def convert(
    weights: Annotated[
        str, typer.Argument(help="A checkpoint file or folder, or a published variant's name.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The safetensors file to write.")],
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="From sva models.", show_default="i3d")
    ] = None,
    classes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The class names, in the logits' order.")
    ] = None,
    protocol: Annotated[
        Literal["publisher", "authors"],
        typer.Option(case_sensitive=False, help="Whose preprocessing it was trained with."),
    ] = "publisher",
    overwrite: options.Overwrite = False,
) -> None:
    """Write a checkpoint as one file with its architecture, preprocessing and class names."""
    if local_path(out).is_dir():
        raise IsADirectoryError(f"{out} is a folder. Give --out a file name.")
    if out.exists() and out.resolve() == Path(weights).expanduser().resolve():
        raise FileExistsError(f"The result would replace {out} itself. Choose another --out.")
    if out.exists() and not overwrite:
        raise FileExistsError(f"{out} exists. Choose another --out, or add --overwrite.")

    from sva_jax.datasets.class_files import read_class_list
    from sva_jax.models.loading import load_model, name_of, save_model

    with activity(f"Converting {weights}"):
        loaded = load_model(model, weights, protocol=protocol)
        if classes is not None:
            names = read_class_list(classes, loaded.class_names or ())
            loaded = dataclasses.replace(loaded, class_names=tuple(names))
        save_model(out, loaded)
    count = len(loaded.class_names or ())
    output.print(f"Wrote {name_of(loaded)} with {count} classes to {printable(out)}")
