"""Chooses how a CPU runs one convolution: which Winograd tiles, and how many at a time."""

import itertools
from dataclasses import dataclass
from functools import cache, cached_property
from math import ceil, prod
from typing import NamedTuple

from sva_jax.rewrite.cpu import winograd
from sva_jax.rewrite.cpu.window import Window

# Costs in multiply-adds of a large matrix product, fitted to timings of single layers. They only
# rank tilings: every tiling gives the same answer, up to rounding.
_WRITE_VALUE = 10
_READ_KERNEL_VALUE = 30
_WRITE_KERNEL_VALUE = 30
_LAUNCH = 1e6
_CACHED_VALUES = 4e6  # writing costs twice as much in a block of this size

_FEW_CHANNELS = 8


class Geometry(NamedTuple):
    """All that defines a convolution, apart from the batch size and the values."""

    lengths: tuple[int, ...]
    windows: tuple[Window, ...]
    channels_in: int
    channels_out: int
    depthwise: bool = False  # each channel has a filter of its own

    @property
    def output_lengths(self) -> tuple[int, ...]:
        return tuple(map(Window.count, self.windows, self.lengths, strict=True))


class Axis(NamedTuple):
    """One axis, cut into tiles of `tile` outputs. With a tile of 1 the taps join the channels."""

    length: int
    window: Window
    tile: int

    @property
    def outputs(self) -> int:
        return self.window.count(self.length)

    @property
    def tile_count(self) -> int:
        return ceil(self.outputs / self.tile)

    @property
    def transforms(self) -> winograd.Transforms:
        return winograd.transforms(self.tile, self.window.size, self.window.stride)

    @property
    def products(self) -> int:
        return len(self.transforms.kernel) if self.tile > 1 else 1


@dataclass(frozen=True)
class Tiling:
    """A convolution with its tile size along time, height and width."""

    geometry: Geometry
    tiles: tuple[int, ...]

    @property
    def is_winograd(self) -> bool:
        return max(self.tiles) > 1

    @cached_property
    def folds(self) -> tuple[int, ...]:
        """The strides that become channels (space to depth), where those are too few for SIMD."""
        few = self.geometry.channels_in < _FEW_CHANNELS
        return tuple(window.stride if few else 1 for window in self.geometry.windows)

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """The axes after folding. A folded axis has its padding in it."""
        lengths, windows, *_ = self.geometry
        axes = []
        for length, window, fold, tile in zip(
            lengths, windows, self.folds, self.tiles, strict=True
        ):
            folded = Window(ceil(window.size / fold))
            if fold > 1:
                axes.append(Axis(folded.span(window.count(length)), folded, tile))
            else:
                axes.append(Axis(length, window, tile))
        return tuple(axes)

    @cached_property
    def kernel_shape(self) -> tuple[int, int, int]:
        """(products, direct taps x input channels, output channels): a stack of matrices."""
        direct_taps = prod(axis.window.size for axis in self.axes if axis.tile == 1)
        depth = direct_taps * self.geometry.channels_in * prod(self.folds)
        return prod(axis.products for axis in self.axes), depth, self.geometry.channels_out

    def block_count(self, batch: int) -> int:
        """Into how many blocks to cut the tiles. Small ones stay in the cache, but reread more."""
        return self._cheapest_blocks(batch)[1]

    def cost(self, batch: int, uses: int) -> float:
        """The cost of one call, when `uses` calls share the transformed kernel."""
        kernel = 1.5 * prod(self.kernel_shape) * _WRITE_KERNEL_VALUE * self.is_winograd
        return self._cheapest_blocks(batch)[0] + kernel / uses

    def _cheapest_blocks(self, batch: int) -> tuple[float, int]:
        products, depth, channels_out = self.kernel_shape
        tiles = batch * prod(axis.tile_count for axis in self.axes)
        written = [products * depth, products * channels_out]  # values a tile, by operation
        for axis in self.axes:
            if axis.tile > 1:
                written += [products * depth, written[-1] * axis.tile // axis.products]

        def cost(blocks: int) -> float:
            rows = ceil(tiles / blocks)
            crowding = 1 + rows * max(written) / _CACHED_VALUES
            writing = rows * sum(written) * _WRITE_VALUE * crowding
            multiplying = prod(self.kernel_shape) * (rows + _READ_KERNEL_VALUE)
            return blocks * (writing + multiplying + len(written) * _LAUNCH)

        counts = {ceil(tiles / 1.3**power) for power in range(64)}
        return min((cost(blocks), blocks) for blocks in counts)


@cache
def choose_tiling(geometry: Geometry, batch: int, uses: int) -> Tiling:
    direct = Tiling(geometry, (1, 1, 1))
    # Odd tiles along time fit the narrow windows of the temporal cone.
    options = [
        [1, *(tile for tile in tiles if _is_possible(axis.window, tile))]
        for axis, tiles in zip(direct.axes, [(2, 3, 4, 5), (2, 4), (2, 4)], strict=True)
    ]
    tilings = (Tiling(geometry, tiles) for tiles in itertools.product(*options))
    return min(tilings, key=lambda tiling: tiling.cost(batch, uses))


def _is_possible(window: Window, tile: int) -> bool:
    taps_per_phase = ceil(window.size / window.stride)
    return taps_per_phase > 1 and tile + taps_per_phase - 1 <= winograd.MOST_PRODUCTS
