"""Classes by name."""

import difflib
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
from jax.typing import ArrayLike


def as_class_names(names: Any) -> tuple[str, ...]:
    """Refuses all but strings in an order, which is that of the logits."""
    expected = "class_names must be a list of strings, one for each logit"
    if not isinstance(names, Iterable) or isinstance(names, str | bytes | Mapping | Set):
        raise ValueError(f"{expected}, but is one {type(names).__name__}.")
    names = tuple(names)
    for place, name in enumerate(names):
        if not isinstance(name, str):
            raise ValueError(f"{expected}, but name {place} is of type {type(name).__name__}.")
    if not names:
        raise ValueError(f"{expected}, but is empty.")
    return names


def class_key(name: str) -> str:
    """What two spellings of one class share: their letters and digits, in any case."""
    return "".join(filter(str.isalnum, name.casefold())) or name


def find_class(name: str, class_names: Sequence[str]) -> int:
    """The number of the class with this name or, failing that, this number."""
    if name in class_names:
        return class_names.index(name)
    keys = [class_key(known) for known in class_names]
    if name.strip().removeprefix("-").isdecimal():
        if not 0 <= int(name) < len(keys):
            raise ValueError(f"Class {name} is out of range: they run from 0 to {len(keys) - 1}.")
        return int(name)
    if keys.count(class_key(name)) == 1:
        return keys.index(class_key(name))
    nearest = difflib.get_close_matches(class_key(name), keys, cutoff=0)
    suggestions = ", ".join(repr(class_names[keys.index(key)]) for key in nearest)
    raise ValueError(f"The model has no class {name!r}. The nearest are {suggestions}.")


def check_finite(logits: np.ndarray, video: object) -> None:
    if not np.isfinite(logits).all():
        raise ValueError(
            f"The model gives NaN or infinite logits for {video}, so it predicts nothing. Look for "
            "an overflow, or a square root, logarithm or division at zero."
        )


def top_classes(logits: ArrayLike, class_names: Sequence[str], count: int) -> list[dict[str, Any]]:
    """One clip's likeliest classes, each with its `class`, `class_index` and `probability`."""
    values = np.asarray(logits, np.float64)
    if not np.isfinite(values).all():
        return []
    probabilities = np.exp(values - np.logaddexp.reduce(values))
    return [
        {"class": class_names[i], "class_index": i, "probability": float(probabilities[i])}
        for i in np.argsort(-values, kind="stable")[:count].tolist()
    ]
