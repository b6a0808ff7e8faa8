"""`sva predict`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from sva_jax.cli import options, startup
from sva_jax.cli.terminal import activity, output, printable, report_warning


def predict(
    video: Annotated[Path, typer.Argument(help="A video file, or a folder of its frames.")],
    model: options.Model = None,
    weights: options.Weights = None,
    classes: options.Classes = None,
    defence: options.Defence = None,
    spec: options.Spec = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a video's five likeliest classes."""
    from sva_jax.core.classes import check_finite, top_classes
    from sva_jax.runs.named_parts import read_defence
    from sva_jax.runs.programs import classify
    from sva_jax.video.clips import sample_clip

    shield = None if defence is None else read_defence(defence)
    classifier = startup.changed(startup.open_model(model, weights, classes), spec, shield)
    assert classifier.spec is not None and classifier.class_names is not None
    with activity(f"Classifying {video.name}"):
        logits = classify(classifier, sample_clip(video, classifier.spec, report_warning).clip)
        check_finite(logits, video)
        best = top_classes(logits, classifier.class_names, 5)
    if as_json:
        print(json.dumps({"video": str(video), **best[0], "top_5": best}))
    else:
        for entry in best:
            output.print(f"{entry['probability']:7.2%}  {printable(entry['class'])}")
