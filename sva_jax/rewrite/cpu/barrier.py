"""Keeps XLA from fusing across a point, where the fused loop would be slower or keep more."""

from typing import Any

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

# jax 0.10's CPU compiler drops barriers before it fuses, which doubles a network's time.
_DROPS_BARRIERS = jax.__version_info__ < (0, 12)
_as_a_call = jax.jit(lax.optimization_barrier)


def barrier(values: Any) -> Any:
    if not (_DROPS_BARRIERS and jax.default_backend() == "cpu"):
        return lax.optimization_barrier(values)
    with set_xla_metadata(inlineable="false"):  # nothing is fused across a call that stays one
        return _as_a_call(values)
