"""Reads a PyTorch checkpoint, in either container, without letting it run code."""

from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

import numpy as np

_ZIP, _PICKLE = b"PK\x03\x04", b"\x80"
_WRAPPERS = ("state_dict", "model_state", "model_state_dict", "model")


def is_torch_file(first_bytes: bytes) -> bool:
    return first_bytes.startswith((_ZIP, _PICKLE))


def import_torch() -> ModuleType:
    remedy = "Install the torch extra: pip install 'sva_jax[torch]' (from a clone: '.[torch]')."
    try:
        import torch
    except ImportError:
        raise ImportError(f"A PyTorch checkpoint needs torch, once. {remedy}") from None
    if torch.__version__ < "2.10":  # TorchVersion compares as a version
        raise ImportError(f"Before torch 2.10 a checkpoint could run code on loading. {remedy}")
    return torch


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    torch = import_torch()
    try:
        with path.open("rb") as file:  # given a name, torch would go by its extension
            state = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise anything
        raise ValueError(
            f"{path} is damaged, or holds objects other than tensors, which could run code "
            f"({type(error).__name__}). Save model.state_dict() alone."
        ) from error
    if not isinstance(state, Mapping):
        raise ValueError(f"{path} holds a {type(state).__name__}, not a state dict.")
    state = next((state[key] for key in _WRAPPERS if isinstance(state.get(key), Mapping)), state)
    return {
        str(name): value.detach().float().numpy()
        for name, value in state.items()
        if torch.is_tensor(value)
    }
