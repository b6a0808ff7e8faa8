"""The same networks in PyTorch, on clips of shape (B, C, T, H, W) in [0, 1]."""

from math import ceil

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Triple = tuple[int, int, int]

# Written out again from the paper, so that this network can check the Flax port.
_BLOCKS = {
    "Mixed_3b": (192, 64, 96, 128, 16, 32, 32),
    "Mixed_3c": (256, 128, 128, 192, 32, 96, 64),
    "Mixed_4b": (480, 192, 96, 208, 16, 48, 64),
    "Mixed_4c": (512, 160, 112, 224, 24, 64, 64),
    "Mixed_4d": (512, 128, 128, 256, 24, 64, 64),
    "Mixed_4e": (512, 112, 144, 288, 32, 64, 64),
    "Mixed_4f": (528, 256, 160, 320, 32, 128, 128),
    "Mixed_5b": (832, 256, 160, 320, 32, 128, 128),
    "Mixed_5c": (832, 384, 192, 384, 48, 128, 128),
}
_POOL_BEFORE = {
    "Mixed_3b": ((1, 3, 3), (1, 2, 2)),
    "Mixed_4b": ((3, 3, 3), (2, 2, 2)),
    "Mixed_5b": ((2, 2, 2), (2, 2, 2)),
}


def _same_padding(x: Tensor, size: Triple, strides: Triple) -> list[tuple[int, int]]:
    totals = [
        max((ceil(length / stride) - 1) * stride + taps - length, 0)
        for length, taps, stride in zip(x.shape[2:], size, strides, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def _pool(x: Tensor, size: Triple, strides: Triple) -> Tensor:
    """TensorFlow's SAME pooling without a padded copy: `ceil_mode` supplies the odd element."""
    before = [low for low, _ in _same_padding(x, size, strides)]
    return F.max_pool3d(x, size, strides, before, ceil_mode=True)


class _Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        padding = size // 2 if stride == 1 else 0
        self.conv3d = nn.Conv3d(inputs, outputs, size, stride, padding, bias=False)
        self.bn = nn.BatchNorm3d(outputs, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn(self.conv3d(x)).relu_()


class _Block(nn.Module):
    def __init__(self, inputs: int, *widths: int) -> None:
        super().__init__()
        b0, b1a, b1b, b2a, b2b, b3b = widths
        self.b0, self.b3b = _Unit(inputs, b0, 1), _Unit(inputs, b3b, 1)
        self.b1a, self.b1b = _Unit(inputs, b1a, 1), _Unit(b1a, b1b, 3)
        self.b2a, self.b2b = _Unit(inputs, b2a, 1), _Unit(b2a, b2b, 3)

    def forward(self, x: Tensor) -> Tensor:
        pooled = _pool(x, (3, 3, 3), (1, 1, 1))
        branches = self.b0(x), self.b1b(self.b1a(x)), self.b2b(self.b2a(x)), self.b3b(pooled)
        return torch.cat(branches, 1)


class InceptionI3D(nn.Module):
    """Takes normalised clips. Its tensors have the names of piergiaj's `pytorch-i3d`."""

    def __init__(self, num_classes: int = 400) -> None:
        super().__init__()
        self.Conv3d_1a_7x7 = _Unit(3, 64, 7, 2)
        self.Conv3d_2b_1x1 = _Unit(64, 64, 1)
        self.Conv3d_2c_3x3 = _Unit(64, 192, 3)
        for name, widths in _BLOCKS.items():
            self.add_module(name, _Block(*widths))
        self.logits = nn.ModuleDict({"conv3d": nn.Conv3d(1024, num_classes, 1)})

    def forward(self, x: Tensor) -> Tensor:
        padding = _same_padding(x, (7, 7, 7), (2, 2, 2))
        x = self.Conv3d_1a_7x7(F.pad(x, [side for axis in padding[::-1] for side in axis]))
        x = self.Conv3d_2c_3x3(self.Conv3d_2b_1x1(_pool(x, (1, 3, 3), (1, 2, 2))))
        for name in _BLOCKS:
            if name in _POOL_BEFORE:
                x = _pool(x, *_POOL_BEFORE[name])
            x = getattr(self, name)(x)
        size = [min(pair) for pair in zip((2, 7, 7), x.shape[2:], strict=True)]
        exact = torch.promote_types(x.dtype, torch.float32)  # the CPU cannot pool bfloat16
        return self.logits["conv3d"](F.avg_pool3d(x.to(exact), size, 1).to(x.dtype)).mean((2, 3, 4))


class Normalised(nn.Module):
    def __init__(self, network: nn.Module, mean: tuple, std: tuple) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", torch.tensor(mean).view(1, 3, 1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(1, 3, 1, 1, 1))

    def forward(self, clips: Tensor) -> Tensor:
        return self.network(((clips - self.mean) / self.std).to(self.mean.dtype))
