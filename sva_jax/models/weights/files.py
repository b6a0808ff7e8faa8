"""Finds a user's checkpoint, and tells its container from its first bytes."""

from collections.abc import Iterable
from pathlib import Path

from sva_jax.models.weights import tensor_bundle, torch_file
from sva_jax.models.weights.layouts import Tensors

_CHECKPOINT_SUFFIXES = (".index", ".pth", ".pt", ".pyth", ".tar", ".ckpt", ".safetensors")


def find_checkpoint(path: Path, variants: Iterable[str]) -> Path:
    """The file to read, given it, its folder, or any of a TensorFlow checkpoint's three names."""
    if path.is_dir():
        found = sorted(file for file in path.iterdir() if file.suffix in _CHECKPOINT_SUFFIXES)
        if len(found) != 1:
            names = ", ".join(file.name for file in found) or "none"
            raise ValueError(f"{path} must hold exactly one checkpoint, but holds {names}.")
        return found[0]
    index = Path(str(path).removesuffix(".data-00000-of-00001") + ".index")
    if not path.exists() and not index.exists():
        raise FileNotFoundError(
            f"There are no weights at {path}. Give a file, a folder, hf://owner/name, 'random' "
            f"or a published variant: {', '.join(variants)}."
        )
    return index if index.exists() else path


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)


def read_foreign(path: Path) -> Tensors:
    start = first_bytes(path)
    if start.startswith(b"version https://git-lfs"):
        raise ValueError(f"{path} is a Git LFS pointer, not the weights. Run: git lfs pull")
    if torch_file.is_torch_file(start):
        return torch_file.read_torch_file(path)
    if path.suffix == ".index":
        return tensor_bundle.read_tensor_bundle(path)
    kind = "not a PyTorch, TensorFlow or safetensors checkpoint" if start else "empty"
    raise ValueError(f"{path} is {kind}.")
