"""Phrases that several one-line messages share."""

from collections.abc import Sequence

_MOST_NAMED = 5


def first_few(names: Sequence[str]) -> str:
    return ", ".join([*names[:_MOST_NAMED], *["..."] * (len(names) > _MOST_NAMED)])


def how_to_install(extra: str) -> str:
    command = f"pip install 'sva_jax[{extra}]' (from a clone: '.[{extra}]')"
    return f"Install the {extra} extra: {command}."
