"""Each publisher's own PyTorch class, untrained. Nothing here downloads."""

import importlib
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from unittest.mock import Mock

import torch
from torch import Tensor, nn
from torchvision.models import video

from benchmarks.pytorch.networks import InceptionI3D


def _gluoncv(file: str, builder: str) -> nn.Module:
    """Loads the model's file by itself, because GluonCV's package refuses torch 2 on import."""
    folder = Path(find_spec("gluoncv").origin).parent / "torch/model_zoo/action_recognition"
    sys.modules.setdefault("gluoncv_models", ModuleType("gluoncv_models")).__path__ = [str(folder)]
    sys.modules["gluoncv_models.non_local"] = Mock()  # unused here, and it imports the package
    source = importlib.import_module(f"gluoncv_models.{file}")
    if file == "i3d_resnet":
        source.I3D_ResNetV1.inflate_weights = lambda self: None  # it would fetch ImageNet weights
    config = Mock()
    config.CONFIG.DATA.NUM_CLASSES, config.CONFIG.INFERENCE.FEAT = 400, False
    config.CONFIG.DATA.NUM_SEGMENT = config.CONFIG.DATA.NUM_CROP = 1
    for switch in ("PRETRAINED", "BN_EVAL", "BN_FROZEN", "PARTIAL_BN", "USE_AFFINE"):
        setattr(config.CONFIG.MODEL, switch, False)
    return getattr(source, f"{builder}_kinetics400")(config)


def _pytorchvideo(builder: str, **options: object) -> nn.Module:
    # Its models take only their initial weights from fvcore, which does not import on torch 2.16.
    for unused in ("fvcore", "fvcore.nn", "fvcore.nn.weight_init", "fvcore.nn.squeeze_excitation"):
        sys.modules[unused] = Mock()
    network = getattr(importlib.import_module("pytorchvideo.models.hub"), builder)(**options)
    if "slowfast" in builder:  # its callers pick the slow frames
        network.register_forward_pre_hook(lambda _, inputs: (_pathways(*inputs),))
    return network


def _pathways(clips: Tensor) -> list[Tensor]:
    length = clips.shape[2]
    return [clips[:, :, torch.linspace(0, length - 1, length // 4).long()], clips]


NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "i3d": InceptionI3D,  # DeepMind's own is in TensorFlow
    "i3d_r50": lambda: _gluoncv("i3d_resnet", "i3d_resnet50_v1"),
    "i3d_r50/pytorchvideo": lambda **options: _pytorchvideo("i3d_r50", **options),
    "slowfast_r50": lambda: _gluoncv("slowfast", "slowfast_8x8_resnet50"),
    "slowfast_r50/pytorchvideo": lambda **options: _pytorchvideo("slowfast_r50", **options),
    "slowfast_r101": lambda: _gluoncv("slowfast", "slowfast_8x8_resnet101"),
    "slowfast_r101/pytorchvideo": lambda **options: _pytorchvideo("slowfast_r101", **options),
    "ircsn_152": lambda: _gluoncv("ircsnv2", "ircsn_v2_resnet152_f32s2"),
    "r3d_18": video.r3d_18,
    "r2plus1d_18": video.r2plus1d_18,
}
