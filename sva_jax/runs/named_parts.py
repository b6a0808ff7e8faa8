"""Methods and defences as configs and options name them, a user's own among them.

A part is a name, a call such as `BitDepth(bits=3)`, or a table with a `kind`. A user's class is
`package.module:Class`. Only what a user has typed is imported, never what a stored run names.
"""

import ast
import pkgutil
import re
import sys
from inspect import isabstract
from pathlib import Path
from typing import Any

import sva_jax.defences
import sva_jax.video.compression  # noqa: F401  (a part is known once its file is imported)
from sva_jax.core.parts import Part, kind_of
from sva_jax.defences.defence import Defence
from sva_jax.methods.attacks import Attack
from sva_jax.methods.method import Method, Strategy
from sva_jax.methods.names import ATTACKS, SEARCHES, as_method
from sva_jax.methods.scores import Score
from sva_jax.methods.searches import Greedy, Search, Section, TopN
from sva_jax.wording import split_outside_brackets

MOST_CHARACTERS = 2000
_CALL = re.compile(r"\s*([\w.: -]+?)\s*(\(.*\))?\s*", re.DOTALL)
_SEARCH_SUFFIXES = {"-s": Section, "-g": Greedy}


def read_defence(value: Any, folder: Path | None = None) -> Defence:
    """`folder` is searched for users' modules, before the current one."""
    return _checked(_part(value, Defence, folder), Defence, value)


def read_method(value: Any, folder: Path | None = None) -> Strategy:
    """Either side of SEARCH+ATTACK may be a user's class. One alone gets `mog` or `pgd`."""
    if isinstance(value, str) and not set(value) & set(":("):
        return as_method(value)
    halves = split_outside_brackets(value, "+") if isinstance(value, str) else [value]
    if len(halves) == 2:
        attack = ATTACKS.get(halves[1].lower()) or _part(halves[1], Attack, folder)
        search = _checked(_search(halves[0], folder), Search, halves[0])
        return as_method(Method(search, _checked(attack, Attack, halves[1])))
    part = _search(value, folder)
    if isinstance(part, Search):
        part = Method(part, ATTACKS["pgd"])
    elif isinstance(part, Attack):
        part = Method(SEARCHES["mog"], part)
    return as_method(_checked(part, Strategy, value))


def _search(value: Any, folder: Path | None) -> Any:
    """A score becomes a search, as `mog`, `mog-s` and `mog-g` do. Other parts stay as they are."""
    search: Any = TopN
    if isinstance(value, str):
        if (name := value.lower()) in SEARCHES:
            return SEARCHES[name]
        if name[-2:] in _SEARCH_SUFFIXES:
            search, value = _SEARCH_SUFFIXES[name[-2:]], value[:-2]
    part = _part(value, Part if search is TopN else Score, folder)
    return search(_checked(part, Score, value)) if isinstance(part, Score) else part


def _part(value: Any, base: type[Part], folder: Path | None) -> Any:
    if not isinstance(value, str | dict):
        return value
    table = _as_table(value) if isinstance(value, str) else value
    try:
        part = base.from_dict(_imported(table, folder))
        hash(part)
        part.to_dict()
    except TypeError as error:
        raise ValueError(
            f"Cannot make {value}: {error}. A part is a frozen dataclass, with its fields by name."
        ) from None
    return part


def _as_table(text: str) -> dict[str, Any]:
    """Reads a part as it prints. Arguments are literals or parts, so nothing is evaluated."""

    def arguments(call: Any) -> dict[str, Any]:
        if call.args or not all(keyword.arg for keyword in call.keywords):
            raise ValueError
        return {keyword.arg: value(keyword.value) for keyword in call.keywords}

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.Call):
            return {**arguments(node), "kind": ast.unparse(node.func)}
        return ast.literal_eval(node)

    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"A method or a defence is named in at most {MOST_CHARACTERS} characters.")
    try:
        kind, call = _CALL.fullmatch(text).groups()  # type: ignore[union-attr]
        return {**arguments(ast.parse(f"part{call or '()'}", mode="eval").body), "kind": kind}
    except AttributeError, SyntaxError, TypeError, ValueError, RecursionError, MemoryError:
        raise ValueError(
            f"Cannot read {text!r}. Write Name, Name(field=value) or package.module:Class."
        ) from None


def _imported(table: dict[str, Any], folder: Path | None) -> dict[str, Any]:
    """The table, with each `module:Class` imported and named as `Part.from_dict` knows it."""
    table = {key: _imported(v, folder) if isinstance(v, dict) else v for key, v in table.items()}
    if ":" not in str(reference := table.get("kind")):
        return table
    places = [str(folder.absolute())] if folder else []
    sys.path[:0] = places = [*places, str(Path.cwd())]
    try:
        found = pkgutil.resolve_name(str(reference))
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"Cannot find {reference}: {error}. Its module must be installed, or lie in the "
            "current folder or beside the config."
        ) from None
    finally:
        for place in places:
            sys.path.remove(place)
    if not (isinstance(found, type) and issubclass(found, Part)) or isabstract(found):
        raise ValueError(
            f"{reference} must be a subclass of sva_jax's Defence, Score, Search, Attack or "
            "Strategy that defines its abstract methods."
        )
    return {**table, "kind": kind_of(found)}


def _checked(part: Any, base: Any, given: Any) -> Any:
    if not isinstance(part, base):
        noun = "method" if base is Strategy else base.__name__.lower()
        raise ValueError(f"{given} is no {noun}.")
    return part
