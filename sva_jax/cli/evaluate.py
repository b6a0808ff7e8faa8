"""`sva evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sva_jax.cli import options, startup
from sva_jax.cli.report import report
from sva_jax.cli.run_progress import run_progress
from sva_jax.cli.terminal import activity, output, printable, report_warning


def _several(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{help} Repeat it, or use commas, for several.")


def _of_hosts(help: str, *names: str) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Several hosts")


def evaluate(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For the records. A run there resumes, or grows.")
    ],
    config: Annotated[Path | None, typer.Argument(help="A TOML file. Options override it.")] = None,
    data: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The videos; by itself, a folder of class folders."),
    ] = None,
    model: Annotated[list[str] | None, _several("NAME", "The default is i3d.")] = None,
    weights: options.Weights = None,
    classes: Annotated[
        str | None,
        typer.Option(
            metavar="FILE|A,B,...|dataset",
            help="The class names, in the logits' order. xclip takes any, such as the dataset's.",
        ),
    ] = None,
    defence: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help=f"Also evaluate each model behind this. {options.DEFENCES}"
        ),
    ] = None,
    spec: options.Spec = None,
    method: Annotated[list[str] | None, _several("NAME", "The default is auto.")] = None,
    frames: Annotated[list[str] | None, _several("N", "Or 'fewest'. The default is 8.")] = None,
    eps: Annotated[list[str] | None, _several("E", "The default is 2/255.")] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="K", help="A seeded sample, stratified by class.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="For the sample and the attacks.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Clips at once on each device.")] = None,
    chunk_size: options.ChunkSize = None,
    save_clips: Annotated[
        bool, typer.Option("--save-clips", help="Keep the adversarial clips.")
    ] = False,
    top1_only: Annotated[
        bool, typer.Option("--top1-only", help="Make no second attack for top-5.")
    ] = False,
    whole_video: options.WholeVideo = False,
    crf: Annotated[
        list[str] | None, _several("CRF", "Also attack and judge through H.264.")
    ] = None,
    transfer: Annotated[
        bool, typer.Option("--transfer", help="Also let each model judge the others' results.")
    ] = False,
    distributed: Annotated[
        bool, _of_hosts("Find the others from a TPU pod or Slurm.", "--distributed")
    ] = False,
    coordinator: Annotated[str | None, _of_hosts("Or name host 0's ADDRESS:PORT,")] = None,
    hosts: Annotated[int | None, _of_hosts("how many hosts there are,")] = None,
    host: Annotated[int | None, _of_hosts("and which this is, from 0.")] = None,
) -> None:
    """Attack a dataset under a grid of models, methods, N and eps."""
    from sva_jax.evaluation import joining, run
    from sva_jax.evaluation.hosts import Hosts
    from sva_jax.runs.class_naming import parse_classes

    team = Hosts()
    if distributed or (coordinator, hosts, host) != (None, None, None):
        with activity("Waiting for the other hosts"):
            team = joining.join(coordinator, hosts, host)
    with team.telling_of_failure():
        startup.start_jax()
    grid: dict[str, Any] = {
        key: values and options.split_commas(values)
        for key, values in {
            "models": model,
            "methods": method,
            "frames": frames,
            "eps": eps,
            "crf": crf,
        }.items()
    }
    with run_progress() as progress:
        run.evaluate(
            config,
            out=out,
            on_progress=progress.count,
            on_stage=progress.stage,
            on_accuracy=progress.accuracy,
            on_warning=report_warning,
            hosts=team,
            data=data,
            weights=weights,
            classes=parse_classes(classes),
            defences=defence,
            spec=options.read_spec(spec),
            limit=limit,
            seed=seed,
            batch_size=batch_size,
            chunk_size=chunk_size,
            save_clips=save_clips or None,
            top5=False if top1_only else None,
            whole_video=whole_video or None,
            transfer=transfer or None,
            **grid,
        )
    if team.count == 1:
        report([out])
    else:
        output.print(
            f"This host is done. Gather every host's {printable(out)}, then run sva report."
        )
