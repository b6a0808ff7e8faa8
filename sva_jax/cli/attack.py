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
    from sva_jax.video_attack.one_video import Settings, VideoAttack


def attack(
    videos: Annotated[
        list[Path], typer.Argument(metavar="VIDEO...", help="Video files, or folders of frames.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Results go to DIR/<video's stem>/.")],
    model: options.Model = None,
    weights: options.Weights = None,
    classes: options.Classes = None,
    defence: options.Defence = None,
    spec: options.Spec = None,
    frames: Annotated[
        str, typer.Option(metavar="N", help="How many frames may change, or 'fewest'.")
    ] = "8",
    eps: Annotated[str, typer.Option(help="The largest change of a pixel.")] = "2/255",
    method: Annotated[
        str, typer.Option(metavar="NAME", help="Such as fri-g+pgd or square.")
    ] = "auto",
    effort: Annotated[
        int | None,
        typer.Option(metavar="PASSES", help="Make auto spend this many gradients, fooled or not."),
    ] = None,
    label: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="The true class.", show_default="the prediction"),
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="CLASS", help="A class to reach.")] = None,
    top_k: Annotated[
        int, typer.Option(metavar="K", help="Push the label out of the top K, or the target in.")
    ] = 1,
    whole_video: options.WholeVideo = False,
    seed: options.Seed = 0,
    chunk_size: options.ChunkSize = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Attack videos. For each, write adversarial.mkv, result.json, summary.png and preview.mp4."""
    radius, count = parse_eps(eps), _parse_frames(frames)
    folders = result_folders(videos, out, overwrite=overwrite)

    from sva_jax.core.classes import find_class
    from sva_jax.methods.auto import Auto
    from sva_jax.methods.fewest import Fewest
    from sva_jax.models.loading import name_of
    from sva_jax.runs.named_parts import read_defence, read_method
    from sva_jax.video_attack.one_video import Settings

    strategy = read_method(method)
    if effort is not None:
        if not isinstance(strategy, Auto):
            raise ValueError(f"--effort is for the method auto, not {method}.")
        strategy = Auto(effort, margin=None)
    if count is None:
        strategy = Fewest(strategy)  # type: ignore[arg-type]
    shield = None if defence is None else read_defence(defence)
    classifier = startup.open_model(model, weights, classes)
    model = model or name_of(classifier)
    classifier = startup.changed(classifier, spec, shield)
    assert classifier.spec is not None
    count = classifier.spec.num_frames if count is None else count
    names = classifier.class_names or ()
    true, wanted = (None if name is None else find_class(name, names) for name in (label, target))
    further = whole_video, top_k, None if shield is None else repr(shield), chunk_size
    settings = Settings(model, weights, strategy, count, radius, seed, true, wanted, *further)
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
    video: Path, model: Classifier, settings: Settings, folder: Path, *, overwrite: bool
) -> VideoAttack:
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
    return finished


def _print_record(record: dict[str, Any], folder: Path, seconds: float) -> None:
    from sva_jax.core.result import Status
    from sva_jax.video_attack.showing import prediction_text

    colour = "green" if record["success"] else "yellow"
    name = printable(Path(record["video"]).name)
    output.print(Text.assemble((name, "bold"), ": ", (record["outcome"], f"bold {colour}")))
    is_given, top_k = record["label_source"] == "given", record["settings"]["top_k"]
    lines = {
        "label": record["label"]
        + ("" if is_given else " (the model's prediction; no --label given)"),
        "before": prediction_text(record, "clean"),
    }
    if record["reason"]:
        lines["reason"] = record["reason"]
    else:
        lines["after"] = prediction_text(record, "adversarial")
        if top_k > 1 and record["adversarial_rank"]:
            lines["after"] += f"; the label's rank is {record['adversarial_rank']}"
        lines["frames"] = (
            f"{record['frames']} of {len(record['scores'])} "
            f"(in the video: {record['source_frames']}), "
            f"changed by at most {record['largest_change_in_levels']}/255"
        )
        lines["route"] = (
            f"{record['route']}, with {record['gradient_passes']} gradients, "
            f"{record['forward_passes']} forward passes and {record['queries']} queries"
        )
    if (status := Status[record["status"].upper()]) != Status.OK:
        lines["warning"] = status.message
    lines["saved"] = f"{folder} ({seconds:.1f} s)"
    lines["preview"] = "preview.mp4 is lossy, for showing. The evidence is adversarial.mkv."
    for heading, line in lines.items():
        output.print(f"  {heading:8}{printable(line)}")
