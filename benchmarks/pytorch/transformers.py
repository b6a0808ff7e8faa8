"""transformers' own classes, as modules from normalised (B, T, C, H, W) clips to logits."""

import torch
import transformers
from torch import Tensor, nn

import sva_jax as sva
from sva_jax.models.zoo import ZOO


class NamedClasses(nn.Module):
    """X-CLIP, whose text tower runs only once, as ours does."""

    def __init__(self, network: transformers.XCLIPModel, tokens: Tensor) -> None:
        super().__init__()
        with torch.no_grad():
            network.text_model = _Remembered(network.text_model(input_ids=tokens)[1])
        self.network = network

    def forward(self, clips: Tensor) -> Tensor:
        return self.network(pixel_values=clips).logits_per_video


class _Remembered(nn.Module):
    def __init__(self, embeddings: Tensor) -> None:
        super().__init__()
        self.register_buffer("embeddings", embeddings)

    def forward(self, **_: object) -> tuple[None, Tensor]:
        return None, self.embeddings


def published_xclip(names: tuple[str, ...]) -> nn.Module:
    source = ZOO["xclip"].variants["kinetics400"].files
    network = transformers.XCLIPModel.from_pretrained(source.name, revision=source.revision)
    tokenizer = transformers.AutoTokenizer.from_pretrained(source.name, revision=source.revision)
    tokens = tokenizer(list(names), padding=True, return_tensors="pt").input_ids
    return NamedClasses(network, tokens).eval().requires_grad_(False)


def like(port: sva.Classifier, module: nn.Module) -> sva.Classifier:
    """The module through `from_torch`, with the port's preprocessing."""
    network = port.apply_fn.module
    return sva.from_torch(module, layout="BTCHW", mean=network.mean, std=network.std)
