"""Reads a PyTorch checkpoint, in either container, without letting it run code."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sva_jax.models.weights import torch_pickle

_WRAPPERS = ("state_dict", "model_state", "model_state_dict", "model")


def is_torch_file(first_bytes: bytes) -> bool:
    return first_bytes.startswith(torch_pickle.ZIP) or torch_pickle.MAGIC in first_bytes[:32]


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    content = path.read_bytes()
    try:
        state = torch_pickle.load(content)
    except Exception as error:  # a damaged pickle can raise anything
        raise ValueError(
            f"{path} is damaged, or holds objects other than tensors, which could run code "
            f"({type(error).__name__}). Save model.state_dict() alone."
        ) from error
    if not isinstance(state, Mapping):
        raise ValueError(f"{path} holds a {type(state).__name__}, not a state dict.")
    state = next((state[key] for key in _WRAPPERS if isinstance(state.get(key), Mapping)), state)
    return {str(name): x for name, x in state.items() if isinstance(x, np.ndarray)}
