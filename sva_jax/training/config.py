"""What a fine-tuning runs."""

from typing import Annotated, Literal, Self

import optax
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from sva_jax.runs.config_files import ConfigTable
from sva_jax.runs.data_config import DataConfig
from sva_jax.runs.model_config import ModelConfig
from sva_jax.training.hardening import AttackConfig
from sva_jax.training.step import sgd

Share = Annotated[float, Field(ge=0, lt=1)]


class Config(ConfigTable):
    """docs/finetuning.md explains each key."""

    data: DataConfig
    validation: DataConfig | None = None
    model: ModelConfig = ModelConfig()
    attack: AttackConfig | None = None
    train: Literal["all", "head"] = "all"
    batch_norm: Literal["update", "frozen"] = "update"
    epochs: PositiveInt = 50
    batch_size: PositiveInt = 16
    learning_rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 0.005
    milestones: list[PositiveInt] = Field([20, 30, 40])
    momentum: Share = 0.9
    weight_decay: Share = 1e-4
    flip: bool = True
    protocol: Literal["publisher", "authors"] = "publisher"
    dtype: Literal["float32", "bfloat16"] = "float32"
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check_data(self) -> Self:
        for data in filter(None, [self.data, self.validation]):
            if {"mapping", "unmatched"} & data.model_fields_set:
                raise ValueError("Fine-tuning learns the dataset's own classes, so it maps none.")
        return self

    @property
    def splits(self) -> tuple[DataConfig, DataConfig | None]:
        """For training and for validation. A dataset with official splits gives both."""
        data = self.data
        has_both = data.kind in ("ucf101", "hmdb51", "tfds") and not data.splits.is_file()
        if not has_both or "split" in data.model_fields_set:
            return data, self.validation
        return data.model_copy(update={"split": "train"}), self.validation or data

    def optimiser(self, steps_per_epoch: int) -> optax.GradientTransformation:
        """The rate falls to a tenth at each milestone."""
        drops = {epoch * steps_per_epoch: 0.1 for epoch in self.milestones}
        rate = optax.piecewise_constant_schedule(self.learning_rate, drops)
        return sgd(rate, self.momentum, self.weight_decay)
