"""The options that commands share."""

from typing import Annotated

import typer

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
        help="A checkpoint file or folder, hf://owner/name, a published variant, or 'random'.",
        show_default="the publisher's best, downloaded once",
    ),
]
Classes = Annotated[
    str | None,
    typer.Option(
        metavar="FILE|A,B,...",
        help="The class names, in the logits' order. xclip takes any.",
        show_default="the model's own",
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
WholeVideo = Annotated[
    bool, typer.Option("--whole-video", help="Attack the video's own pixels, not the model's crop.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For the random start.")]
