"""Lists of names in one-line messages."""

from collections.abc import Sequence

_MOST_NAMED = 5


def first_few(names: Sequence[str]) -> str:
    return ", ".join([*names[:_MOST_NAMED], *["..."] * (len(names) > _MOST_NAMED)])
