"""Our weights in PyTorch's networks, in each form that might be the fastest."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from flax.traverse_util import flatten_dict
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

import sva_jax as sva
from benchmarks.pytorch.attacks import Network
from benchmarks.pytorch.networks import Normalised
from benchmarks.pytorch.publishers import NETWORKS
from sva_jax.models.zoo import ZOO

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")

torch.backends.cudnn.benchmark = True
torch._dynamo.config.recompile_limit = 64  # past the limit, a new shape would silently run eagerly


def eager_network(name: str, model: sva.Classifier) -> nn.Module:
    network, layout = NETWORKS[name]().eval().requires_grad_(False), ZOO[name].layouts[-1]
    state = network.state_dict()
    for our_name, values in flatten_dict(model.params, sep="/").items():
        values = np.moveaxis(values, (-1, -2), (0, 1)) if values.ndim > 1 else values
        tensor = state[layout.their_name(our_name)]
        tensor.copy_(torch.tensor(np.asarray(values)).reshape(tensor.shape))
    module = model.apply_fn.module
    return Normalised(network, module.mean, module.std).eval().to(DEVICE)


@cache
def forms(name: str, model: sva.Classifier) -> dict[str, Network]:
    """All but "eager" have BatchNorm folded into the convolutions and channels last."""
    eager = eager_network(name, model)
    folded = _with_batch_norm_folded(eager).to(memory_format=torch.channels_last_3d)
    return {
        "eager": lambda clips: eager(clips.contiguous()),
        "channels-last": folded,
        "compiled": torch.compile(folded, dynamic=False, options={"freezing": True}),
        "bfloat16": copy.deepcopy(folded).to(torch.bfloat16),
    }


def _with_batch_norm_folded(network: nn.Module) -> nn.Module:
    """A trial run shows which convolution feeds each BatchNorm. Their order in a class does not."""
    network, replacements = copy.deepcopy(network), {}

    def watch(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(module, nn.Conv3d):
            output.made_by = module
        elif isinstance(module, nn.BatchNorm3d):
            conv = inputs[0].made_by
            replacements.update({conv: fuse_conv_bn_eval(conv, module), module: nn.Identity()})

    with nn.modules.module.register_module_forward_hook(watch):
        network(torch.zeros(1, 3, 32, 32, 32, device=DEVICE))
    for path, module in list(network.named_modules(remove_duplicate=False)):
        if module in replacements:
            network.set_submodule(path, replacements[module])
    return network.requires_grad_(False)


def to_torch(clips: Any) -> Tensor:
    """(B, T, H, W, C) to (B, C, T, H, W), which leaves the channels last in memory."""
    return torch.tensor(np.asarray(clips), device=DEVICE).permute(0, 4, 1, 2, 3)


def finished(work: Callable[[], Tensor], *, exact: bool = False) -> Callable[[], np.ndarray]:
    """Waits for the answer. A GPU uses TF32, as JAX does, except for `exact` verdicts."""

    def run() -> np.ndarray:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = not exact
        return work().detach().float().cpu().numpy()

    return run
