"""What an evaluation runs."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    InstanceOf,
    PlainSerializer,
    PositiveInt,
    model_validator,
)

from sva_jax.core.parts import Part
from sva_jax.defences.defence import Defence
from sva_jax.files import PathLike
from sva_jax.methods.method import Strategy
from sva_jax.methods.names import DEFAULT_METHOD, as_method, method_name
from sva_jax.runs.config_files import ConfigTable, read_config
from sva_jax.runs.data_config import DataConfig
from sva_jax.runs.eps import parse_eps
from sva_jax.runs.model_config import ModelConfig
from sva_jax.video.compression import MOST_CRF


def _distinct(value: Any) -> list[Any]:
    """A single value stands for a list of one, and a repeated value counts once."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _as_list(value: Any) -> list[Any]:
    if not (values := _distinct(value)):
        raise ValueError("it needs at least one value.")
    return values


def _each(parse: Any) -> BeforeValidator:
    return BeforeValidator(lambda values: _as_list([parse(value) for value in _as_list(values)]))


def _as_method(value: Any) -> Strategy:
    return as_method(_from_table(Strategy, "method", value))


def _as_defence(value: Any) -> Any:
    return _from_table(Defence, "defence", {"kind": value} if isinstance(value, str) else value)


def _from_table(base: type[Part], noun: str, value: Any) -> Any:
    """Reads a table as `to_dict` writes it, and passes anything else on."""
    try:
        return base.from_dict(value) if isinstance(value, dict) else value
    except TypeError as error:
        raise ValueError(f"{value} is not a {noun}: {error}") from None


class ModelEntry(ModelConfig):
    title: str | None = None  # in records and reports, to tell two models of one name apart
    defence: Annotated[
        Annotated[InstanceOf[Defence], PlainSerializer(repr)] | None, BeforeValidator(_as_defence)
    ] = None
    attack: bool = True  # otherwise it only judges the attacks on the others


class Config(ConfigTable):
    """docs/experiments.md explains each key."""

    data: DataConfig
    models: Annotated[list[ModelEntry], BeforeValidator(_as_list)] = Field([ModelEntry()])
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
    whole_video: bool | None = None
    crf: Annotated[list[Annotated[int, Field(ge=0, le=MOST_CRF)]], BeforeValidator(_distinct)] = (
        Field([])
    )
    transfer: bool = False
    seed: int = 0
    limit: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    save_clips: bool = False

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.pixels != "uint8" and (self.save_clips or self.crf or self.attacks_whole_videos):
            raise ValueError("A video cannot hold float32 pixels. Leave pixels at uint8.")
        if self.transfer and len(self.models) < 2:
            raise ValueError("Transfer needs at least two models.")
        attacked = [model.attack for model in self.models]
        if not any(attacked) or not (all(attacked) or self.transfer):
            raise ValueError("attack = false is for a model that judges the transfer from another.")
        return self

    @property
    def looks_past_top_1(self) -> bool:
        """Whether it measures anything that a barely fooled clip would understate."""
        return self.top5 or self.transfer or bool(self.crf) or any(m.defence for m in self.models)

    @property
    def attacks_whole_videos(self) -> bool:
        return self.transfer if self.whole_video is None else self.whole_video


def load_config(source: PathLike | Mapping[str, Any] | None, **overrides: Any) -> Config:
    """From a TOML file or a dict. Overrides replace keys; `data` and `weights` may be paths."""
    weights = overrides.pop("weights", None)
    config = read_config(Config, source, overrides)
    if weights is None:
        return config
    if len(config.models) != 1:
        raise ValueError("--weights fits one model. Name it with --model, or use the config's key.")
    model = ModelEntry(**{**dict(config.models[0]), "weights": weights})
    return config.model_copy(update={"models": [model]})
