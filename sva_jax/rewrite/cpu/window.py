"""Windows that slide along one axis: what convolution and pooling have in common."""

from typing import NamedTuple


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
