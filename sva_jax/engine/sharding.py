"""Clips that are spread over devices stay there: each loops over its own, with no traffic."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec


class Spread(NamedTuple):
    """The mesh axes that a batch is split along."""

    mesh: AbstractMesh
    axes: tuple[str, ...]


def local_shardings() -> tuple[NamedSharding, NamedSharding]:
    """Over this host's devices: a copy on each, and a batch split among them."""
    mesh = Mesh(np.array(jax.local_devices()), ("clips",), axis_types=(AxisType.Auto,))
    return NamedSharding(mesh, PartitionSpec()), NamedSharding(mesh, PartitionSpec("clips"))


def spread_of(clips: Array) -> Spread | None:
    sharding = jax.typeof(clips).sharding if isinstance(clips, jax.core.Tracer) else clips.sharding
    if not isinstance(sharding, NamedSharding) or sharding.mesh.manual_axes:
        return None
    mesh = sharding.mesh.abstract_mesh
    first, *others = (*sharding.spec, None)
    axes = (first,) if isinstance(first, str) else tuple(first or ())
    if isinstance(clips, jax.core.Tracer) and not axes and len(mesh.axis_names) == 1:
        axes = mesh.auto_axes  # under jit an automatic axis hides what it splits
    devices = prod(mesh.shape[axis] for axis in axes)
    is_spread = devices > 1 and len(clips) % devices == 0 and not any(others)
    return Spread(mesh, axes) if is_spread else None


def on_each_device(
    function: Callable[[Any, Any], Any], spread: Spread | None, shared: Any, batch: Any
) -> Any:
    """`function(shared, batch)`, with a copy of `shared` and a part of `batch` on each device."""
    if spread is None:
        return function(shared, batch)
    mesh, split = spread.mesh, PartitionSpec(spread.axes)
    if AxisType.Explicit in mesh.axis_types:
        batch = jax.sharding.reshard(batch, NamedSharding(mesh, split))
        shared = jax.sharding.reshard(shared, NamedSharding(mesh, PartitionSpec()))
    specs: Any = {"in_specs": (PartitionSpec(), split), "out_specs": split}
    return jax.shard_map(function, mesh=mesh, check_vma=False, **specs)(shared, batch)
