"""The CPU form of a 3D convolution and of its two gradients.

Inputs and outputs are both mapped to Winograd's domain, (products, tiles, channels), where the
convolution is one batched matrix product. That goes block by block, so that the transformed
values stay in the cache and no large temporary is ever paged in.

Everything is a gather, a matrix product or a scatter: XLA runs those at memory speed, inside
loops too, and has almost nothing to compile.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import ceil, prod
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from sva_jax.rewrite.cpu.tiling import Axis, Tiling
from sva_jax.rewrite.cpu.window import Window

_SPREAD = lax.ScatterDimensionNumbers((1,), (0,), (0,))


class _Side(NamedTuple):
    """The inputs or the outputs of a convolution, and how their tiles map to Winograd's domain."""

    rows: Int[Array, "block offset tile tap"]  # which pixels of the whole batch each tile holds
    matrices: list[np.ndarray]  # (products, offsets), for each axis that has tiles

    def encode(self, pixels: Float[Array, "pixel C"], rows: Array) -> Array:
        x = pixels.at[rows.ravel()].get(mode="fill", fill_value=0, wrap_negative_indices=False)
        x = lax.optimization_barrier(x)  # fused with a reshape, the gather is not vectorised
        x = _multiply_axes(self.matrices, x)
        return x.reshape(prod(map(len, self.matrices)), rows.shape[1], -1)

    def decode(self, products: Array, rows: Array, pixels: Array, *, add: bool) -> Array:
        """The transpose of `encode`, written into `pixels` or added to them."""
        x = _multiply_axes([matrix.T for matrix in self.matrices], products)
        x = lax.optimization_barrier(x.reshape(rows.size, -1))  # or XLA copies it to reshape it
        scatter = lax.scatter_add if add else lax.scatter
        return scatter(pixels, rows.reshape(-1, 1), x, _SPREAD, mode="drop")


def transform_kernel(kernel: Array, tiling: Tiling) -> Array:
    """(T, H, W, in, out) to `tiling.kernel_shape`."""
    return _multiply_axes(_kernel_matrices(tiling), _arrange(kernel, tiling)).reshape(
        tiling.kernel_shape
    )


def convolve(x: Array, kernel: Array, tiling: Tiling) -> Array:
    """`kernel` comes from `transform_kernel`, here and below."""
    shape = (len(x), *tiling.geometry.output_lengths, tiling.geometry.channels_out)
    x = _pad_and_fold(x, tiling)
    if _is_pointwise(tiling):
        return (_pixels(x) @ kernel[0]).reshape(shape)
    inputs, outputs = _sides(tiling.axes, len(x), tiling.block_count(len(x)))
    return _map(x, inputs, lambda products: products @ kernel, outputs, shape, overlap=False)


def input_gradient(dy: Array, kernel: Array, tiling: Tiling) -> Array:
    def multiply(products: Array) -> Array:
        return jnp.einsum("pto,pio->pti", products, kernel)

    lengths, _, channels_in, channels_out, _ = tiling.geometry
    x = jnp.zeros_like(dy, shape=(len(dy), *lengths, channels_in))
    shape = (len(dy), *(axis.length for axis in tiling.axes), channels_in * prod(tiling.folds))
    blocks = tiling.block_count(len(dy))
    if _is_pointwise(tiling):
        dx = multiply(_pixels(dy)[None]).reshape(shape)
    elif all(map(_can_mirror, tiling.axes)) and channels_out <= 1.5 * shape[-1]:
        # The side whose tiles overlap is the dearer one. Mirroring moves it from dx to dy, where
        # it is a gather instead of a scatter: a gain unless dy is much the wider.
        inputs, outputs = _sides([*map(_mirror, tiling.axes)], len(dy), blocks, mirrored=True)
        dx = _map(dy, inputs, multiply, outputs, shape, overlap=False)
    else:
        inputs, outputs = _sides(tiling.axes, len(dy), blocks)
        dx = _map(dy, outputs, multiply, inputs, shape, overlap=True)
    return jax.linear_transpose(lambda x: _pad_and_fold(x, tiling), x)(dx)[0]


def kernel_gradient(x: Array, dy: Array, tiling: Tiling) -> Array:
    inputs, outputs = _sides(tiling.axes, len(x), tiling.block_count(len(x)))
    x, dy = _pixels(_pad_and_fold(x, tiling)), _pixels(dy)

    def of_block(input_rows: Array, output_rows: Array) -> Array:
        encoded = inputs.encode(x, input_rows), outputs.encode(dy, output_rows)
        return jnp.einsum("pti,pto->pio", *encoded)

    if _is_pointwise(tiling):
        total = jnp.einsum("ti,to->io", x, dy)
    elif len(inputs.rows) == 1:  # adding to zeros would be two more passes over a large kernel
        # Otherwise XLA encodes x in the forward pass, and keeps it.
        x, dy = lax.optimization_barrier((x, dy))
        total = of_block(inputs.rows[0], outputs.rows[0])
    else:
        zeros = _zeros_after(dy, tiling.kernel_shape)
        total = _over_blocks(lambda total, *rows: total + of_block(*rows), zeros, inputs, outputs)
    _, windows, *channels, _ = tiling.geometry
    kernel = jnp.zeros_like(x, shape=(*(window.size for window in windows), *channels))
    # By hand, because JAX's transpose of these products would copy each result to turn it round.
    taps = _multiply_axes([matrix.T for matrix in _kernel_matrices(tiling)], total)
    return jax.linear_transpose(lambda kernel: _arrange(kernel, tiling), kernel)(taps.ravel())[0]


def _kernel_matrices(tiling: Tiling) -> list[np.ndarray]:
    return [axis.transforms.kernel for axis in tiling.axes if axis.tile > 1]


def _arrange(kernel: Array, tiling: Tiling) -> Array:
    """Folded, with the axes that have tiles first, and flattened."""
    spare = [
        (0, axis.window.size * fold - size)
        for axis, fold, size in zip(tiling.axes, tiling.folds, kernel.shape, strict=False)
    ]
    kernel = _fold(jnp.pad(kernel, [*spare, (0, 0), (0, 0)]), tiling.folds, first_axis=0)
    tiled = [index for index, tile in enumerate(tiling.tiles) if tile > 1]
    return jnp.moveaxis(kernel, tiled, range(len(tiled))).ravel()


def _map(
    x: Array,
    source: _Side,
    multiply: Callable[[Array], Array],
    target: _Side,
    shape: tuple[int, ...],
    *,
    overlap: bool,
) -> Array:
    def add_block(y: Array, source_rows: Array, target_rows: Array) -> Array:
        products = multiply(source.encode(_pixels(x), source_rows))
        return target.decode(products, target_rows, y, add=overlap)

    y = _zeros_after(x, (prod(shape[:-1]), shape[-1]))
    return _over_blocks(add_block, y, source, target).reshape(shape)


def _over_blocks(add_block: Callable[..., Array], total: Array, *sides: _Side) -> Array:
    rows = [side.rows for side in sides]
    return lax.scan(lambda total, rows: (add_block(total, *rows), None), total, rows)[0]


def _sides(
    axes: Sequence[Axis], batch: int, blocks: int, *, mirrored: bool = False
) -> tuple[_Side, _Side]:
    """The inputs' side and the outputs'. Reversing every tile is like flipping the kernel."""
    tiled = [axis for axis in axes if axis.tile > 1]
    order = np.s_[:, :: -1 if mirrored else 1]
    input_tiles = [
        Window(axis.window.span(axis.tile), axis.tile * axis.window.stride, axis.window.padding)
        for axis in axes
    ]
    output_tiles = [Window(axis.tile, axis.tile) for axis in axes]
    input_rows = _rows(axes, [axis.length for axis in axes], input_tiles, batch, blocks)
    output_rows = _rows(axes, [axis.outputs for axis in axes], output_tiles, batch, blocks)
    return (
        _Side(input_rows, [axis.transforms.inputs[order] for axis in tiled]),
        _Side(output_rows, [axis.transforms.outputs.T[order] for axis in tiled]),
    )


def _rows(
    axes: Sequence[Axis], lengths: Sequence[int], tiles: Sequence[Window], batch: int, blocks: int
) -> Int[Array, "block offset tile tap"]:
    """Pixel numbers for every tile. Padding, and the last block's spare tiles, are out of range."""
    counts = (batch, *(axis.tile_count for axis in axes))
    numbers = np.arange(blocks * ceil(prod(counts) / blocks)).reshape(blocks, 1, -1, 1)
    # Not np.unravel_index, which in NumPy 2.4 goes wrong past 8192 numbers of this shape.
    clip = numbers // prod(counts[1:])
    corners = [numbers // prod(counts[axis + 1 :]) % counts[axis] for axis in (1, 2, 3)]
    within_tile = [tile.size if a.tile > 1 else 1 for a, tile in zip(axes, tiles, strict=True)]
    direct_taps = [tile.size if a.tile == 1 else 1 for a, tile in zip(axes, tiles, strict=True)]
    offsets = np.indices(within_tile).reshape(3, 1, -1, 1, 1)
    offsets = offsets + np.indices(direct_taps).reshape(3, 1, 1, 1, -1)

    rows, inside = jnp.asarray(clip, np.int32), []
    for length, tile, corner, offset in zip(lengths, tiles, corners, offsets, strict=True):
        position = lax.add(np.int32(corner * tile.stride - tile.padding[0]), np.int32(offset))
        rows = rows * length + position
        inside += [position >= 0, position < length]
    # Fused into the gather, this arithmetic would be redone for every channel.
    return lax.optimization_barrier(jnp.where(reduce(lax.bitwise_and, inside), rows, -1))


def _can_mirror(axis: Axis) -> bool:
    return axis.window.stride == 1 and (axis.tile > 1 or axis.window.size == 1)


def _mirror(axis: Axis) -> Axis:
    """The convolution that, with the kernel flipped, takes dy to dx."""
    size, _, (before, after) = axis.window
    return Axis(axis.outputs, Window(size, 1, (size - 1 - before, size - 1 - after)), axis.tile)


def _is_pointwise(tiling: Tiling) -> bool:
    """Once folded, as a transformer's patches are."""
    return all(axis.window == Window(1) for axis in tiling.axes)


def _pixels(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


def _zeros_after(x: Array, shape: tuple[int, ...]) -> Array:
    """Zeros that wait for x. XLA would allocate every layer's plain zeros at the very start."""
    return lax.broadcast((_pixels(x)[0, 0] > np.inf).astype(x.dtype), shape)


def _multiply_axes(matrices: Sequence[np.ndarray], x: Array) -> Array:
    """Multiplies leading axis i of the flattened x by matrix i, without transposed copies."""
    sizes = [matrix.shape[1] for matrix in matrices]
    for axis, matrix in enumerate(matrices):
        # A broadcast would be one more kernel to compile.
        stack = np.tile(matrix.astype(x.dtype), (prod(sizes[:axis]), 1, 1))
        x = lax.batch_matmul(jnp.asarray(stack), x.reshape(len(stack), sizes[axis], -1))
        sizes[axis] = len(matrix)
    return x


def _pad_and_fold(x: Array, tiling: Tiling) -> Array:
    lengths, windows, *_ = tiling.geometry
    widths = [
        (window.padding[0], axis.length * fold - length - window.padding[0], 0)
        if fold > 1
        else (0, 0, 0)
        for length, window, axis, fold in zip(
            lengths, windows, tiling.axes, tiling.folds, strict=True
        )
    ]
    if prod(tiling.folds) == 1:
        return x
    padded = lax.pad(x, np.array(0, x.dtype), [(0, 0, 0), *widths, (0, 0, 0)])
    return _fold(padded, tiling.folds, first_axis=1)


def _fold(x: Array, folds: Sequence[int], first_axis: int) -> Array:
    """Space to depth on three consecutive axes, into the axis that follows them."""
    if prod(folds) == 1:
        return x
    before, lengths, (channels, *after) = np.split(np.array(x.shape), [first_axis, first_axis + 3])
    time, height, width = lengths // folds
    x = lax.optimization_barrier(x)  # fused with what made x, the copy is four times slower
    x = x.reshape(*before, time, folds[0], height, folds[1], width, folds[2] * channels, *after)
    # Joining the phases is several times faster than a transpose, and so is its gradient.
    phases = [
        phase
        for in_time in jnp.unstack(x, axis=first_axis + 1)
        for phase in jnp.unstack(in_time, axis=first_axis + 2)
    ]
    # Without the barrier, XLA would copy the result once more on its way into a loop.
    return lax.optimization_barrier(jnp.concatenate(phases, axis=first_axis + 3))
