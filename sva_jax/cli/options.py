"""The options that commands share."""

import tomllib
from typing import Annotated, Any

import typer

from sva_jax.wording import split_outside_brackets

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
ChunkSize = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="PASSES",
        help="The most at once on each device, which bounds memory.",
        show_default="by device",
    ),
]
Spec = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FIELD=VALUE",
        help="Change how a video becomes the clip, as in crop=128,resize=146,num_frames=16.",
    ),
]
DEFENCES = "Such as TemporalSmoothing, 'BitDepth(bits=3)' or package.module:Class."
Defence = Annotated[
    str | None, typer.Option(metavar="NAME", help=f"Put this before the model. {DEFENCES}")
]


def split_commas(values: list[str]) -> list[str]:
    return [piece for value in values for piece in split_outside_brackets(value, ",")]


def read_spec(values: list[str] | None) -> dict[str, Any]:
    """The fields of a `ClipSpec`, with values as a config writes them. A word needs no quotes."""
    fields = {}
    for piece in split_commas(values or []):
        name, _, value = (part.strip() for part in piece.partition("="))
        is_word = value.isalpha() and value.lower() not in ("true", "false")
        try:
            read = value.lower() if is_word else tomllib.loads(f"value = {value.lower()}")["value"]
        except tomllib.TOMLDecodeError, RecursionError:
            raise ValueError(
                f"--spec takes FIELD=VALUE, as in crop=128 or resize=[128,171], not {piece!r}."
            ) from None
        fields[name.lower().replace("-", "_")] = read
    return fields
