"""`sva attack`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from sva_jax.cli import options, startup
from sva_jax.cli.terminal import activity, output, printable, report_error, report_warning
from sva_jax.runs.eps import parse_eps
from sva_jax.video_attack.destinations import result_folders

if TYPE_CHECKING:
    from sva_jax.engine.classifier import Classifier
    from sva_jax.video_attack.one_video import Settings


def attack(
    videos: Annotated[
        list[Path], typer.Argument(metavar="VIDEO...", help="Video files, or folders of frames.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Results go to DIR/<video's stem>/.")],
    model: options.Model = None,
    weights: options.Weights = None,
    frames: Annotated[
        str, typer.Option(metavar="N", help="How many frames may change, or 'fewest'.")
    ] = "8",
    eps: Annotated[str, typer.Option(help="The largest change of a pixel.")] = "2/255",
    method: Annotated[str, typer.Option(metavar="NAME", help="Such as fri-g+pgd.")] = "auto",
    effort: Annotated[
        int | None,
        typer.Option(metavar="PASSES", help="Make auto spend this many gradients, fooled or not."),
    ] = None,
    label: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="The true class.", show_default="the prediction"),
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="CLASS", help="A class to reach.")] = None,
    whole_video: options.WholeVideo = False,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
) -> None:
    """Attack videos. For each, write adversarial.mkv, result.json and summary.png."""
    radius, count = parse_eps(eps), _parse_frames(frames)
    folders = result_folders(videos, out, overwrite=overwrite)

    from sva_jax.core.classes import find_class
    from sva_jax.methods.auto import Auto
    from sva_jax.methods.fewest import Fewest
    from sva_jax.methods.names import as_method
    from sva_jax.models.loading import name_of
    from sva_jax.video_attack.one_video import Settings

    strategy = as_method(method)
    if effort is not None:
        if not isinstance(strategy, Auto):
            raise ValueError(f"--effort is for the method auto, not {method}.")
        strategy = Auto(effort, margin=None)
    if count is None:
        strategy = Fewest(strategy)  # type: ignore[arg-type]
    classifier = startup.open_model(model, weights)
    assert classifier.spec is not None
    count = classifier.spec.num_frames if count is None else count
    names = classifier.class_names or ()
    true, wanted = (None if name is None else find_class(name, names) for name in (label, target))
    model = model or name_of(classifier)
    settings = Settings(model, weights, strategy, count, radius, seed, true, wanted, whole_video)
    settings.check(classifier)

    failures = 0
    for video, folder in zip(videos, folders, strict=True):
        try:
            attack_and_save(video, classifier, settings, folder, overwrite=overwrite)
        except ValueError as error:  # one broken video does not stop the others
            report_error(error)
            failures += 1
    raise typer.Exit(1 if failures else 0)


def _parse_frames(text: str) -> int | None:
    """None stands for the fewest."""
    try:
        return None if text.strip().lower() == "fewest" else int(text)
    except ValueError:
        raise ValueError(f"--frames is a whole number or 'fewest', not {text!r}.") from None


def attack_and_save(
    video: Path, model: "Classifier", settings: "Settings", folder: Path, *, overwrite: bool
) -> None:
    from sva_jax.video.clips import sample_clip
    from sva_jax.video_attack.one_video import start_attack

    assert model.spec is not None
    started = time.perf_counter()
    with activity(f"Reading {video.name}") as describe:
        sampled = sample_clip(video, model.spec, report_warning, keep_pictures=settings.whole_video)
        describe("Compiling (slow only the first time)")
        wait = start_attack(str(video), sampled, model, settings)
        describe(f"Attacking {video.name}")
        finished = wait()
        describe("Saving")
        finished.save(folder, overwrite=overwrite)
    _print_record(finished.record(), folder, time.perf_counter() - started)


def _print_record(record: dict[str, Any], folder: Path, seconds: float) -> None:
    from sva_jax.core.result import Status

    def prediction(when: str) -> str:
        if record[f"{when}_class"] is None:
            return "no prediction"
        return f"{record[f'{when}_class']} ({record[f'{when}_probability']:.1%})"

    colour = "green" if record["success"] else "yellow"
    name = printable(Path(record["video"]).name)
    output.print(Text.assemble((name, "bold"), ": ", (record["outcome"], f"bold {colour}")))
    lines = {"before": prediction("clean")}
    if record["reason"]:
        lines["reason"] = record["reason"]
    else:
        lines["after"] = prediction("adversarial")
        lines["frames"] = (
            f"{record['frames']} of {len(record['scores'])} "
            f"(in the video: {record['source_frames']}), "
            f"changed by at most {record['largest_change_in_levels']}/255"
        )
    if (status := Status[record["status"].upper()]) != Status.OK:
        lines["warning"] = status.message
    lines["saved"] = f"{folder} ({seconds:.1f} s)"
    for heading, line in lines.items():
        output.print(f"  {heading:8}{printable(line)}")
