"""A model's table of a config, and the model that it describes."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from sva_jax.engine.classifier import Classifier
from sva_jax.models.factories import adapt, open_model
from sva_jax.models.weights.hub import SCHEME
from sva_jax.models.zoo import ZOO
from sva_jax.runs.class_naming import DatasetClasses, class_namer
from sva_jax.runs.config_files import ConfigPath, ConfigTable, located


class ModelConfig(ConfigTable):
    name: str | None = None
    weights: str | None = None
    classes: Annotated[
        Literal["dataset"] | list[str] | ConfigPath | None, Field(union_mode="left_to_right")
    ] = None
    spec: dict[str, Any] = Field(default={})  # replaces fields of the model's ClipSpec

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("weights", mode="before")
    @classmethod
    def _locate(cls, weights: Any, info: ValidationInfo) -> Any:
        names = {"random", *(variant for entry in ZOO.values() for variant in entry.variants)}
        is_path = isinstance(weights, str | Path) and weights not in names
        is_path = is_path and not str(weights).startswith(SCHEME)
        return str(located(Path(weights), info)) if is_path else weights

    def load(
        self,
        classifiers: Mapping[str, Classifier],
        dataset_classes: DatasetClasses | None = None,
        **options: Any,
    ) -> Classifier:
        """The model of this name among `classifiers`, or else as `open_model` finds it."""
        options["name_classes"] = class_namer(self.classes, dataset_classes)
        if self.name and self.name in classifiers:
            model = adapt(self.name, classifiers[self.name], **options)
        else:
            model = open_model(self.name, self.weights, **options)
        assert model.spec is not None
        fields = dict(self.spec)
        if fields.get("frame_rate") is False:  # TOML has no None
            fields["frame_rate"] = None
        try:
            return dataclasses.replace(model, spec=dataclasses.replace(model.spec, **fields))
        except TypeError as error:
            raise ValueError(f"The spec of the model {self.name!r} is wrong: {error}.") from None
