"""A JAX function as a PyTorch module, so that other libraries can attack the very same model."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from jax import Array


class InTorch(torch.nn.Module):
    def __init__(self, function: Callable[[Array], Array]) -> None:
        super().__init__()
        self.function = function
        self.anchor = torch.nn.Parameter(torch.zeros(()), requires_grad=False)  # names the device

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if torch.is_grad_enabled() and inputs.requires_grad:
            return _Call.apply(self.function, inputs)
        return _tensor(self.function(inputs.numpy(force=True)))


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: Callable[[Array], Array], inputs: torch.Tensor) -> Any:
        outputs, context.pull_back = jax.vjp(function, inputs.numpy(force=True))
        return _tensor(outputs)

    @staticmethod
    def backward(context: Any, slope: torch.Tensor) -> Any:
        return None, _tensor(context.pull_back(slope.numpy(force=True))[0])


def _tensor(values: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(values))
