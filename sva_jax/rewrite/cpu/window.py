"""Windows that slide along one axis: what convolution and pooling have in common."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from jax import lax

Triple = tuple[int, int, int]
Padding = Literal["SYMMETRIC", "SAME", "VALID"]


class Window(NamedTuple):
    """The size, stride and padding of a window along one axis."""

    size: int
    stride: int = 1
    padding: tuple[int, int] = (0, 0)

    def count(self, length: int) -> int:
        """How many positions the window takes on an axis of this length."""
        return (length + sum(self.padding) - self.size) // self.stride + 1

    def span(self, count: int) -> int:
        """How many inputs, padding included, `count` consecutive positions read."""
        return (count - 1) * self.stride + self.size


def make_windows(
    lengths: Sequence[int], sizes: Sequence[int], strides: Sequence[int], padding: Padding
) -> tuple[Window, ...]:
    """One window per axis. "SYMMETRIC" is PyTorch's size // 2, "SAME" is TensorFlow's rule."""
    if padding == "SYMMETRIC":
        pads = [(size // 2, size // 2) for size in sizes]
    else:
        pads = lax.padtype_to_pads(lengths, sizes, strides, padding)
    windows = tuple(map(Window, sizes, strides, [(int(low), int(high)) for low, high in pads]))
    if any(window.count(length) < 1 for window, length in zip(windows, lengths, strict=True)):
        raise ValueError(
            f"The clip is too small for this network: a window of {tuple(sizes)} does not fit "
            f"a feature map of {tuple(lengths)} (time, height, width)."
        )
    return windows
