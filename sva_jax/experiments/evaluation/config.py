"""What an evaluation runs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    InstanceOf,
    PlainSerializer,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from sva_jax.core.method import Strategy
from sva_jax.core.names import DEFAULT_METHOD, as_method, method_name
from sva_jax.core.parts import Part
from sva_jax.experiments.config_files import ConfigPath, Section, located, read_toml, validate
from sva_jax.experiments.data_config import DataConfig
from sva_jax.experiments.eps import parse_eps
from sva_jax.files import PathLike
from sva_jax.models.zoo import ZOO


def _as_list(value: Any) -> list[Any]:
    """A single value stands for a list of one, and a repeated value counts once."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values:
        raise ValueError("it needs at least one value.")
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _each(parse: Any) -> BeforeValidator:
    return BeforeValidator(lambda values: _as_list([parse(value) for value in _as_list(values)]))


def _as_method(value: Any) -> Strategy:
    """A name, a method, or a table as `to_dict` writes it."""
    try:
        return as_method(Part.from_dict(value) if isinstance(value, dict) else value)
    except TypeError as error:
        raise ValueError(f"{value} is not a method: {error}") from None


class ModelConfig(Section):
    name: str
    weights: str | None = None
    classes: ConfigPath | None = None
    spec: dict[str, Any] = Field({})  # replaces fields of the model's ClipSpec
    title: str | None = None  # in records and reports, to tell two models of one name apart

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("weights", mode="before")
    @classmethod
    def _locate(cls, weights: Any, info: ValidationInfo) -> Any:
        names = {"random", *(variant for entry in ZOO.values() for variant in entry.variants)}
        is_path = isinstance(weights, str | Path) and weights not in names
        return str(located(Path(weights), info)) if is_path else weights


class Config(Section):
    """docs/experiments.md explains each key."""

    data: DataConfig
    models: Annotated[list[ModelConfig], BeforeValidator(_as_list)] = Field(
        [ModelConfig(name="i3d")]
    )
    methods: Annotated[
        list[Annotated[InstanceOf[Strategy], PlainSerializer(method_name)]], _each(_as_method)
    ] = Field(DEFAULT_METHOD, validate_default=True)  # type: ignore[assignment]
    frames: Annotated[list[PositiveInt], BeforeValidator(_as_list)] = Field([8])
    eps: Annotated[list[float], _each(parse_eps)] = Field([2 / 255])
    loss: Literal["log_odds", "cross_entropy"] = "log_odds"
    protocol: Literal["publisher", "authors"] = "publisher"
    dtype: Literal["float32", "bfloat16"] = "float32"
    pixels: Literal["uint8", "float32"] = "uint8"
    top5: bool = True
    targeted: bool = False
    seed: int = 0
    limit: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    save_clips: bool = False

    @model_validator(mode="after")
    def _check_pixels(self) -> Self:
        if self.save_clips and self.pixels != "uint8":
            raise ValueError("A video file cannot hold float32 pixels, so save_clips needs uint8.")
        return self

    @property
    def looks_past_top_1(self) -> bool:
        """Whether it measures anything that a barely fooled clip would understate."""
        return self.top5


def load_config(source: PathLike | Mapping[str, Any] | None, **overrides: Any) -> Config:
    """From a TOML file or a dict. Overrides replace keys; `data` and `weights` may be paths."""
    path = None if source is None or isinstance(source, Mapping) else Path(source)
    values = read_toml(path) if path else dict(source or {})  # type: ignore[arg-type]
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if isinstance(root := overrides.get("data"), str | Path):
        overrides["data"] = {**values.get("data", {}), "root": Path(root).absolute()}
    weights = overrides.pop("weights", None)
    for key in values["data"] if isinstance(values.get("data"), dict) else ():
        if key in Config.model_fields:  # TOML puts whatever follows [data] into it
            raise ValueError(f"{key!r} belongs at the top of the config, above [data].")
    if "data" not in values | overrides:
        raise ValueError("There is no dataset. Give --data DIR, or a config with a [data] section.")
    config = validate(Config, values | overrides, path)
    if weights is None:
        return config
    if len(config.models) != 1:
        raise ValueError("--weights fits one model. Name it with --model, or use the config's key.")
    model = ModelConfig(**{**dict(config.models[0]), "weights": weights})
    return config.model_copy(update={"models": [model]})
