"""Reads a PyTorch checkpoint, in either container, without letting it run code."""

import io
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType

import numpy as np

from sva_jax.models.weights import torch_pickle
from sva_jax.models.weights.bookkeeping import BOOKKEEPING, Ignored
from sva_jax.wording import how_to_install

_ZIP = b"PK\x03\x04"
_WRAPPERS = ("state_dict", "model_state", "model_state_dict", "model")


def is_torch_file(first_bytes: bytes) -> bool:
    return first_bytes.startswith(_ZIP) or torch_pickle.MAGIC in first_bytes[:32]


def torch_for(first_bytes: bytes) -> ModuleType | None:
    """Only the zip container needs it."""
    if not first_bytes.startswith(_ZIP):
        return None
    remedy = how_to_install("torch")
    try:
        import torch
    except ImportError:
        raise ImportError(f"A PyTorch checkpoint needs torch. {remedy}") from None
    if torch.__version__ < "2.10":  # TorchVersion compares as a version
        raise ImportError(f"Before torch 2.10 a checkpoint could run code on loading. {remedy}")
    return torch


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    content = path.read_bytes()
    torch = torch_for(content)
    try:
        if torch:
            stand_ins = [(type(name, (Ignored,), {}), name) for name in BOOKKEEPING]
            with torch.serialization.safe_globals(stand_ins):
                state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        else:
            state = torch_pickle.load(content)
    except Exception as error:  # a damaged pickle can raise anything
        raise ValueError(
            f"{path} is damaged, or holds objects other than tensors, which could run code "
            f"({type(error).__name__}). Save model.state_dict() alone."
        ) from error
    if not isinstance(state, Mapping):
        raise ValueError(f"{path} holds a {type(state).__name__}, not a state dict.")
    state = next((state[key] for key in _WRAPPERS if isinstance(state.get(key), Mapping)), state)
    if torch:
        state = {
            name: x.detach().float().numpy() for name, x in state.items() if torch.is_tensor(x)
        }
    return {str(name): x for name, x in state.items() if isinstance(x, np.ndarray)}
