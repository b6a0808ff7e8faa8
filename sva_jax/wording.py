"""Small pieces of text: phrases that one-line messages share, and lists as users type them."""

from collections.abc import Sequence

_MOST_NAMED = 5


def first_few(names: Sequence[str]) -> str:
    return ", ".join([*names[:_MOST_NAMED], *["..."] * (len(names) > _MOST_NAMED)])


def how_to_install(extra: str) -> str:
    command = f"pip install 'sva_jax[{extra}]' (from a clone: '.[{extra}]')"
    return f"Install the {extra} extra: {command}."


def split_outside_brackets(text: str, separator: str) -> list[str]:
    pieces, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == separator and not depth:
            pieces.append("")
        else:
            pieces[-1] += character
    return [piece.strip() for piece in pieces]
