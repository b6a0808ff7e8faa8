"""What an evaluation runs."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    InstanceOf,
    PlainSerializer,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from sva_jax.defences.defence import Defence
from sva_jax.files import PathLike
from sva_jax.methods.method import Strategy
from sva_jax.methods.names import DEFAULT_METHOD, method_name
from sva_jax.runs.config_files import ConfigTable, read_config
from sva_jax.runs.data_config import DataConfig
from sva_jax.runs.eps import parse_eps
from sva_jax.runs.model_config import ModelConfig
from sva_jax.runs.named_parts import read_defence, read_method
from sva_jax.video.compression import MOST_CRF

FEWEST = "fewest"


def _distinct(value: Any) -> list[Any]:
    """A single value stands for a list of one, and a repeated value counts once."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _as_list(value: Any) -> list[Any]:
    if not (values := _distinct(value)):
        raise ValueError("it needs at least one value.")
    return values


def _each(parse: Callable[[Any, Path | None], Any]) -> BeforeValidator:
    """`parse` also gets the config's folder."""

    def validate(values: Any, info: ValidationInfo) -> list[Any]:
        return _as_list([parse(value, info.context) for value in _as_list(values)])

    return BeforeValidator(validate)


def _as_count(value: Any, _: object) -> int | str:
    text = str(value).strip().lower()
    if text == FEWEST:
        return text
    if not (text.removesuffix(".0").isdecimal() and float(text) > 0):
        raise ValueError(f"N is a whole number greater than 0, or {FEWEST!r}, not {value!r}.")
    return int(float(text))


def _as_defence(value: Any, info: ValidationInfo) -> Defence | None:
    return None if value is None else read_defence(value, info.context)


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
        list[Annotated[InstanceOf[Strategy], PlainSerializer(method_name)]], _each(read_method)
    ] = Field(DEFAULT_METHOD, validate_default=True)  # type: ignore[assignment]
    frames: Annotated[list[int | Literal["fewest"]], _each(_as_count)] = Field([8])
    eps: Annotated[list[float], _each(lambda value, _: parse_eps(value))] = Field([2 / 255])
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
    chunk_size: PositiveInt | None = None
    save_clips: bool = False

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.pixels != "uint8" and (self.save_clips or self.crf or self.attacks_whole_videos):
            raise ValueError("A video cannot hold float32 pixels. Leave pixels at uint8.")
        attacked = [model.attack for model in self.models]
        if not any(attacked) or not (all(attacked) or self.transfer):
            raise ValueError("attack = false is for a model that judges the transfer from another.")
        return self

    @property
    def spends_whole_effort(self) -> bool:
        """Whether a record's own attack measures what a barely fooled clip would understate."""
        return self.transfer or bool(self.crf) or (self.top5 and self.targeted)

    @property
    def attacks_whole_videos(self) -> bool:
        return self.transfer if self.whole_video is None else self.whole_video


def load_config(source: PathLike | Mapping[str, Any] | None, **overrides: Any) -> Config:
    """From a TOML file or a dict. Overrides replace keys; `data` and `weights` may be paths.

    `spec` and `classes` change every model's, and `defences` adds each model again behind each.
    """
    weights, spec = overrides.pop("weights", None), overrides.pop("spec", None)
    classes = overrides.pop("classes", None)
    defences: Sequence[Any] = _distinct(overrides.pop("defences", None) or [])
    config = read_config(Config, source, overrides)
    models = config.models
    if weights is not None:
        if len(models) != 1:
            raise ValueError(
                "--weights fits one model. Name it with --model, or use the config's key."
            )
        models = [ModelEntry(**{**dict(models[0]), "weights": weights})]
    if classes is not None:
        models = [ModelEntry(**{**dict(model), "classes": classes}) for model in models]
    models = [model.model_copy(update={"spec": model.spec | (spec or {})}) for model in models]
    defended = [
        model.model_copy(update={"defence": one, "title": model.title and f"{model.title} + {one}"})
        for model in models
        for one in map(read_defence, defences)
        if model.defence is None
    ]
    if config.transfer and len(models + defended) < 2:
        raise ValueError("Transfer needs at least two models.")
    return config.model_copy(update={"models": models + defended})
