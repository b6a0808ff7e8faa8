"""`sva models` and `sva convert`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sva_jax.cli import options
from sva_jax.cli.terminal import activity, output, print_table, printable
from sva_jax.files import cache_folder, local_path


def models(
    source: Annotated[
        str | None, typer.Argument(help="Describe only hf://owner/name, or such a model's folder.")
    ] = None,
) -> None:
    """List the models, their published weights, and what is in the cache."""
    if source is not None:
        return _describe(source)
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


def _describe(source: str) -> None:
    """From its small files alone."""
    from sva_jax.models.weights import hub_configs
    from sva_jax.models.weights.sources import repository_at

    if (repository := repository_at(source)) is None:
        raise ValueError(f"{source} is neither hf://owner/name nor a folder in that layout.")
    runs_in = "JAX" if hub_configs.port_sizes(repository) else "PyTorch"
    facts = hub_configs.model_type(repository), runs_in, repository.licence()
    print_table([["Model", "Runs in", "Licence"], list(facts)], keys=3)


def convert(
    weights: Annotated[
        str,
        typer.Argument(
            help="A checkpoint file or folder, hf://owner/name, or a published variant."
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The safetensors file to write.")],
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="From sva models.", show_default="i3d")
    ] = None,
    classes: options.Classes = None,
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

    from sva_jax.models.factories import open_model
    from sva_jax.models.loading import name_of, save_model
    from sva_jax.models.ported import Ported
    from sva_jax.runs.class_naming import class_namer, parse_classes

    with activity(f"Converting {weights}"):
        namer = class_namer(parse_classes(classes))
        loaded = open_model(model, weights, namer, protocol=protocol)
        if not isinstance(loaded.apply_fn, Ported):
            raise ValueError("Only the networks that sva models lists can be converted.")
        save_model(out, loaded)
    count = len(loaded.class_names or ())
    output.print(f"Wrote {name_of(loaded)} with {count} classes to {printable(out)}")
    if licence := loaded.apply_fn.licence:
        output.print(f"Licence of the weights: {printable(licence)}")
