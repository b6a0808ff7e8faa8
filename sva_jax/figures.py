"""What all pictures share."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

_STYLE: Any = {
    "text.parse_math": False,  # names from users stay text
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
}


def png(draw: Callable[[Figure], None], width: float, height: float) -> bytes:
    """Draws on a new figure of this size in inches. No window or global state is involved."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the box in its place says so
        figure = Figure(figsize=(width, height), dpi=110, layout="constrained")
        draw(figure)
        figure.savefig(content := io.BytesIO(), format="png")
    return content.getvalue()


def shortened(text: str, width: int) -> str:
    text = text.encode(errors="replace").decode()  # a file name need not be valid Unicode
    return text if len(text) <= width else text[: width - 1] + "\N{HORIZONTAL ELLIPSIS}"
