"""A ported network as an `apply_fn`."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sva_jax.engine.classifier import Traits
from sva_jax.models.networks.backbone import Backbone
from sva_jax.rewrite import fast


@dataclass(frozen=True)
class Ported:
    """A network of the zoo. It judges in float32, and its twin has the module's own dtype."""

    module: Backbone
    architecture: str
    plain: bool = False
    tokenizer: str | None = field(default=None, repr=False)  # if any names may be its classes
    licence: str | None = None  # of weights that came with a model card
    is_twin: bool = False

    def __call__(self, params: Any, clips: Array) -> Array:
        module = self.module if self.is_twin else self.module.clone(dtype=jnp.float32)
        return (_as_written if self.plain else _fast)(module, params, clips)

    @property
    def traits(self) -> Traits:
        is_reduced = not self.is_twin and jnp.dtype(self.module.dtype) != jnp.float32
        # On a CPU, only a transformer gains by 16 bits.
        gains = self.module.sizes or jax.default_backend() != "cpu"
        twin = replace(self, is_twin=True) if is_reduced and gains else None
        return Traits(twin, self.plain, is_vetted=True, sketch=self._sketch, keeps_clips_apart=True)

    @property
    def _sketch(self) -> Ported | None:
        if not hasattr(self.module, "is_sketch"):
            return None
        return replace(self, module=self.module.clone(is_sketch=True), is_twin=True)


@partial(jax.jit, static_argnums=0)  # the passes then share one trace of the module
def _as_written(module: Backbone, params: Any, clips: Array) -> Any:
    return module.apply(params, clips)


_fast = jax.jit(fast(_as_written), static_argnums=0)  # for whoever calls an `apply_fn` directly
