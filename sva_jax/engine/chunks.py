"""Bounded memory: how many clips and trial attacks run at once, and the loop that runs them."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import ceil, prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

_SHARE_OF_MEMORY = 0.75  # of JAX's, which is itself three quarters of a GPU's
_CPU_TRIALS = 4  # enough to share the reading of the weights; more only leaves the cache
_PASSES_IN_SMALL_TRIALS = 0.6
_CPU_CLIP_VALUES = 2**18


class Chunks(NamedTuple):
    clips: int
    trials: int  # for each of those clips


def choose_chunks(
    shape: tuple[int, ...], chunk_size: int | None, bytes_a_pass: Callable[[], int]
) -> Chunks:
    """Shares `chunk_size` passes, by default as many as suit the device, among a batch's clips."""
    batch, clip_values = shape[0], prod(shape[1:])
    if chunk_size is None:
        memory = _accelerator_memory()
        if memory is None:
            return Chunks(max(1, _CPU_CLIP_VALUES // clip_values), _CPU_TRIALS)
        chunk_size = max(1, int(_SHARE_OF_MEMORY * memory) // bytes_a_pass())
    clips = min(batch, chunk_size)
    return Chunks(clips, chunk_size // clips)


def trials_at_once(chunks: Chunks, share_of_a_pass: float) -> int:
    """Trials that each recompute only a frame or so are too small to run a few at a time."""
    return max(chunks.trials, int(_PASSES_IN_SMALL_TRIALS / max(share_of_a_pass, 1e-3)))


def _accelerator_memory() -> int | None:
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return None
    # Some allocators do not report their limit. No current accelerator has less than this.
    return (device.memory_stats() or {}).get("bytes_limit", 8 * 2**30)


def map_in_chunks(
    function: Callable[[Any], Any], items: Any, chunk_size: int, count: Array | None = None
) -> Any:
    """`vmap(function)(items)`, at most `chunk_size` at a time.

    Unlike `lax.map`, it compiles no second copy for a shorter last chunk. With `count`, chunks past
    the first `count` items are skipped, and their results are zeros.
    """
    if chunk_size > 1:
        # What vmap refuses, such as a callback without a `vmap_method`, can still take turns.
        with suppress(NotImplementedError):
            return _map(function, items, chunk_size, count)
    return _map(function, items, 1, count)


def _map(function: Callable[[Any], Any], items: Any, chunk_size: int, count: Array | None) -> Any:
    length = len(jax.tree.leaves(items)[0])
    chunks = ceil(length / chunk_size)
    size = ceil(length / chunks)
    on_chunk = jax.vmap(function) if size > 1 else partial(_on_one, function)
    if chunks == 1:
        return on_chunk(items)

    @jax.jit  # traced once, for both the shapes and the loop
    def run_chunk(start: Array) -> Any:
        return on_chunk(jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, size), items))

    def add_chunk(index: Array, results: Any) -> Any:
        # Both slices clamp their start, so the last chunk overlaps the one before it.
        start = jnp.int32(index * size)
        return jax.tree.map(
            lambda all_, new: lax.dynamic_update_slice_in_dim(all_, new, start, 0),
            results,
            run_chunk(start),
        )

    shapes = jax.eval_shape(run_chunk, jnp.int32(0))
    empty = jax.tree.map(lambda one: jnp.zeros((length, *one.shape[1:]), one.dtype), shapes)
    return lax.fori_loop(0, chunks if count is None else -(-count // size), add_chunk, empty)


def _on_one(function: Callable[[Any], Any], items: Any) -> Any:
    """`vmap` over one item, without the cost of tracing everything again."""
    result = function(jax.tree.map(lambda x: x[0], items))
    return jax.tree.map(lambda x: jnp.asarray(x)[None], result)
