"""The base of scores, searches, attacks, methods and defences: frozen values that serialise."""

import dataclasses
from abc import ABC
from inspect import isabstract
from typing import Any, ClassVar

from sva_jax.core.classes import class_key


class Part(ABC):  # noqa: B024
    """Subclasses are frozen dataclasses, so they compare, print and serve as static arguments."""

    _kinds: ClassVar[dict[str, type[Part]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Part._kinds[kind_of(cls)] = cls

    def to_dict(self) -> dict[str, Any]:
        """The part as plain data, fit for JSON."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        values = {field.name: getattr(self, field.name) for field in fields}
        values = {name: v.to_dict() if isinstance(v, Part) else v for name, v in values.items()}
        return {"kind": kind_of(type(self)), **values}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Any:
        """The inverse of `to_dict`. It imports nothing: a user's classes must be defined first."""
        values = dict(data)
        kind = values.pop("kind", None)
        kinds = {class_key(name): found for name, found in Part._kinds.items()}
        if (found := Part._kinds.get(kind) or kinds.get(class_key(str(kind)))) is None:
            usable = (k for k in Part._kinds.values() if issubclass(k, cls) and not isabstract(k))
            ours = ", ".join(name for name in map(kind_of, usable) if "." not in name)
            raise ValueError(
                f"Unknown kind {kind!r}. In a config or an option, name your own as "
                f"package.module:Class. Known kinds: {ours}."
            )
        return found(**{name: _restore(value) for name, value in values.items()})

    def require(self, field: str, base: type) -> None:
        """Refuses a field that holds the wrong kind of part, such as a class for its instance."""
        value = getattr(self, field)
        if not isinstance(value, base):
            owner = type(self).__name__
            raise TypeError(f"{owner}'s {field} must be a {base.__name__} instance, not {value!r}.")


def kind_of(cls: type) -> str:
    """A part's name in `to_dict`."""
    is_ours = cls.__module__.startswith("sva_jax.")
    return cls.__name__ if is_ours else f"{cls.__module__}.{cls.__qualname__}"


def _restore(value: Any) -> Any:
    if isinstance(value, dict):
        return Part.from_dict(value)
    return tuple(map(_restore, value)) if isinstance(value, list) else value
