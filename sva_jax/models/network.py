"""Turns a Flax module made of our layers into an `apply_fn` that knows the shortcuts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from sva_jax.core.shapes import Clip, Editor, Forward
from sva_jax.engine.classifier import Traits
from sva_jax.models import cone
from sva_jax.models.hoisting import hoist
from sva_jax.models.layers import kernel_calls

# With more of the clip edited than this, the cones cover it within the first layers.
_MOST_EDITED_SHARE = 1 / 16


@dataclass(frozen=True)
class Network:
    """`Classifier(Network(module), variables)` prepares kernels once and uses the temporal cone.

    The module must touch its activations only through `sva_jax.models.layers`. If it has a `dtype`
    attribute, verdicts set that to float32.
    """

    module: nn.Module
    gives_logits: bool = False
    is_twin: bool = False

    def __call__(self, params: Any, clips: cone.Activations) -> Array:
        module = self.module.clone(dtype=jnp.float32) if self._has_twin else self.module
        return module.apply(params, clips)  # type: ignore[return-value]

    @property
    def _has_twin(self) -> bool:
        is_reduced = jnp.dtype(getattr(self.module, "dtype", None) or "float32").itemsize < 4
        return is_reduced and not self.is_twin

    @property
    def traits(self) -> Traits:
        twin = replace(self, is_twin=True) if self._has_twin else None
        return Traits(twin, plain=True, gives_logits=self.gives_logits, keeps_clips_apart=True)

    def prepare(self, params: Any, like: Clip) -> Forward:
        with _kernels_ahead():
            prepared = _traced_once(hoist(lambda clip: self(params, clip[None])[0], like))
        return lambda clip, key: prepared(clip)

    def prepare_edits(self, params: Any, like: Clip, count: int) -> Editor | None:
        if getattr(self.module, "plain", False) or count > max(1, _MOST_EDITED_SHARE * len(like)):
            return None
        edit = jnp.zeros(count, int), like[:count]
        with _kernels_ahead():
            edited = hoist(lambda *inputs: self(params, cone.edit(*inputs))[0], like, *edit)
        return lambda clip: _traced_once(hoist(partial(edited, clip), *edit))


def _traced_once(function: jax.tree_util.Partial) -> Callable[..., Array]:
    """Under jit, every loop that calls the network shares its trace and its derivative's."""
    return partial(jax.jit(function.func), *function.args)


@contextmanager
def _kernels_ahead() -> Iterator[None]:
    token = kernel_calls.set(6)
    try:
        yield
    finally:
        kernel_calls.reset(token)
