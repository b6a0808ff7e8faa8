"""TOML configs: reading them, and one line for whatever is wrong in them."""

import difflib
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

import pydantic
from pydantic import AfterValidator, ValidationInfo

from sva_jax.datasets.text import read_text
from sva_jax.files import PathLike, local_path


def located(path: Path, info: ValidationInfo) -> Path:
    return ((info.context or Path()) / local_path(os.path.expandvars(path.expanduser()))).absolute()


ConfigPath = Annotated[Path, AfterValidator(located)]  # relative to the config's own folder


class ConfigTable(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, arbitrary_types_allowed=True)

    @classmethod
    def defaults(cls, keys: Iterable[str]) -> dict[str, Any]:
        """Of those keys that are fields."""
        return {key: cls.model_fields[key].default for key in keys if key in cls.model_fields}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        """Refuses unknown keys, and takes keywords in any letter case."""
        if not isinstance(values, dict):
            return values
        values = dict(values)
        for key, value in values.items():
            if key not in cls.model_fields:
                nearest = difflib.get_close_matches(key.lower(), cls.model_fields, 1, cutoff=0.5)
                hint = (
                    f"Did you mean {nearest[0]!r}?"
                    if nearest
                    else f"The keys here are: {', '.join(cls.model_fields)}."
                )
                raise ValueError(f"unknown key {key!r}. {hint}")
            if isinstance(value, str) and get_origin(cls.model_fields[key].annotation) is Literal:
                values[key] = value.strip().lower()
        return values


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(read_text(path).splitlines()))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hints = 'Text and fractions need straight quotes, as in "2/255"; write paths with /.'
        raise ValueError(f"{path} is not valid TOML: {error}. {hints}") from None


def read_config[TableT: ConfigTable](
    table: type[TableT], source: PathLike | Mapping[str, Any] | None, overrides: dict[str, Any]
) -> TableT:
    """From a TOML file or a dict. Overrides replace keys, and a path for `data` its root."""
    path = None if source is None or isinstance(source, Mapping) else Path(source)
    values = _read_toml(path) if path else dict(source or {})  # type: ignore[arg-type]
    overrides = {key: value for key, value in overrides.items() if value is not None}
    data = values["data"] if isinstance(values.get("data"), dict) else {}
    if isinstance(root := overrides.get("data"), str | Path):
        overrides["data"] = {**data, "root": local_path(root).absolute()}
    for key in data:
        if key in table.model_fields:  # TOML puts whatever follows [data] into it
            raise ValueError(f"{key!r} belongs at the top of the config, above [data].")
    if "data" not in values | overrides:
        raise ValueError("There is no dataset. Give --data DIR, or a config with a [data] table.")
    return _validate(table, values | overrides, path)


def _validate[TableT: ConfigTable](
    table: type[TableT], values: dict[str, Any], path: Path | None
) -> TableT:
    try:
        return table.model_validate(values, context=path and path.parent)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part) for part in first["loc"] if str(part).isidentifier())
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] not in ("value_error", "missing"):
            message += f", but is {first['input']!r}"
        raise ValueError(": ".join(filter(None, [str(path or ""), place, message]))) from None
