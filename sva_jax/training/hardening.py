"""Adversarial training (Madry et al., 2018): each step learns from attacked clips."""

from typing import Annotated

import jax
import numpy as np
from jax import Array
from pydantic import AfterValidator, BeforeValidator, PositiveInt

from sva_jax.engine.api import DEFAULT_EPS, search_and_attack
from sva_jax.engine.checks import check_count, check_eps
from sva_jax.engine.classifier import Classifier
from sva_jax.methods.names import as_method, method_name
from sva_jax.runs.config_files import ConfigTable
from sva_jax.runs.eps import parse_eps


class AttackConfig(ConfigTable):
    """A fine-tuning's `[attack]` table."""

    method: Annotated[str, AfterValidator(lambda name: method_name(as_method(name)))] = "mog+pgd"
    frames: PositiveInt
    eps: Annotated[float, BeforeValidator(parse_eps)] = DEFAULT_EPS

    def check(self, model: Classifier) -> None:
        assert model.spec is not None
        check_count("attack.frames", self.frames, 1, model.spec.num_frames)
        check_eps(self.eps, np.uint8)

    def attacked(
        self, model: Classifier, clips: Array, labels: Array, seed: int, step: int
    ) -> Array:
        # A clip that is barely fooled would teach too little.
        method = as_method(self.method).without_early_stop()
        key = jax.random.fold_in(jax.random.key(seed), step)
        options = {"num_frames": self.frames, "eps": self.eps, "method": method}
        return search_and_attack(model, clips, labels, key, **options).adversarial  # type: ignore[arg-type]
