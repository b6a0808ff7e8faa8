"""The entry point."""

import sys
from typing import Annotated

import typer

from sva_jax import __version__
from sva_jax.cli import attack, demo, evaluate, finetune, models, predict, report
from sva_jax.cli.terminal import report_error

app = typer.Typer(
    help="Find a video's most vulnerable frames, and perturb only those (Search-and-Attack).",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(attack.attack)
app.command()(predict.predict)
app.command()(evaluate.evaluate)
app.command()(report.report)
app.command()(finetune.finetune)
app.command()(models.convert)
app.command()(models.models)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="sva")
    except (ValueError, OSError, ImportError) as error:
        report_error(error)
        sys.exit(1)
    except (MemoryError, RuntimeError) as error:  # XLA's own class is a RuntimeError
        if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
            raise
        cause = str(error).partition("\n")[0]
        advice = "Try --chunk-size 1 for an attack, or else a smaller batch or a shorter clip."
        report_error(f"There is too little memory. {advice} {cause}")
        sys.exit(1)
