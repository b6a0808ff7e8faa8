"""`sva finetune`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sva_jax.cli import startup
from sva_jax.cli.terminal import counting, messages, output, printable, report_warning


def finetune(
    config: Annotated[Path, typer.Argument(help="A TOML file.")],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="A run there resumes.", show_default="runs/<the config's stem>"
        ),
    ] = None,
    data: Annotated[Path | None, typer.Option(metavar="DIR", help="Replaces data.root.")] = None,
    epochs: Annotated[int | None, typer.Option(help="Replaces the config's.")] = None,
) -> None:
    """Train a model on your dataset, and write weights that every command can load."""
    from sva_jax.training import run

    startup.start_jax()
    with counting("Steps") as on_progress:
        weights = run.finetune(
            config,
            out=out or Path("runs", config.stem),
            on_progress=on_progress,
            on_epoch=_print_epoch,
            on_warning=report_warning,
            data=data,
            epochs=epochs,
        )
    output.print(f"Use it with --weights {printable(weights)}")


def _print_epoch(epoch: dict[str, Any]) -> None:
    line = f"Epoch {epoch['epoch']}: loss {epoch['loss']:.3f}, accuracy {epoch['accuracy']:.1%}"
    if total := epoch["validated"]:
        right = epoch["validation_correct"]
        line += f", validation {right / total:.1%} ({right} of {total})"
    messages.print(line)
