"""What all pictures share."""

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

_STYLE: Any = {
    "text.parse_math": False,  # names from users stay text
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}
_METADATA: Any = {"pdf": {"CreationDate": None}}  # so that the same figure is the same file


def rendered(
    draw: Callable[[Figure], None],
    width: float,
    height: float,
    *,
    formats: Sequence[str] = ("png",),
    points: float = 10,
    dpi: int = 110,
) -> dict[str, bytes]:
    """Draws on a new figure of this size in inches, with type of so many points.

    No window or global state is involved.
    """
    files = {}
    with mpl.rc_context(_STYLE | {"font.size": points}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the box in its place says so
        figure = Figure(figsize=(width, height), dpi=dpi, layout="constrained")
        draw(figure)
        for name in formats:
            figure.savefig(content := io.BytesIO(), format=name, metadata=_METADATA.get(name))
            figure.set_layout_engine("none")  # once is enough
            files[name] = content.getvalue()
    return files


def wrapped(text: str, width: int) -> str:
    """All of it, in lines of at most this many characters."""
    return textwrap.fill(text.encode(errors="replace").decode(), width)


def shortened(text: str, width: int) -> str:
    text = text.encode(errors="replace").decode()  # a file name need not be valid Unicode
    return text if len(text) <= width else text[: width - 1] + "\N{HORIZONTAL ELLIPSIS}"
