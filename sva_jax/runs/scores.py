"""What a method's frame scores mean, for the axes that show them."""

from typing import Any

_MEANINGS = {
    "MoG": "magnitude of the gradient",
    "FRI": "loss after attacking the frame alone",
    "L21": "size of the frame's change",
}


def score_name(method: dict[str, Any], route: str | None) -> str:
    """From a method's `to_dict()`, and the route that its attack took."""
    method = method.get("method", method)  # within a search for the fewest frames
    if "score" in method.get("search", {}):
        kind = method["search"]["score"]["kind"]
    elif method["kind"] == "Auto":
        kind = "Queries" if route == "queries" else "MoG"
    else:
        kind = method.get("search", method)["kind"]
    return kind.rpartition(".")[2]


def score_title(name: str) -> str:
    return f"{name} score: {_MEANINGS[name]}" if name in _MEANINGS else f"{name} score"
