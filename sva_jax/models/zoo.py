"""The models that `load_model` knows: a table."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import flax.linen as nn

from sva_jax.core.spec import ClipSpec
from sva_jax.models.i3d import InceptionI3D
from sva_jax.models.resnet import R3D
from sva_jax.models.weights.download import Download
from sva_jax.models.weights.layouts import DEEPMIND, PIERGIAJ, TORCHVISION, Layout

ASSETS = Path(__file__).parent / "assets"

AUTHORS_SPEC = ClipSpec(
    num_frames=32,
    sampling="authors",
    decode_size=(256, 342),
    resize=(128, 171),
    crop=112,
    antialias=False,
)

_DEEPMIND_SITE = (
    "https://raw.githubusercontent.com/google-deepmind/kinetics-i3d/"
    "0667e889a5904b4dc122e0ded4c332f49f8df42c/data/checkpoints"
)
_TORCHVISION_SITE = "https://download.pytorch.org/models"


@dataclass(frozen=True)
class Architecture:
    module: Callable[..., nn.Module]
    spec: ClipSpec
    layouts: tuple[Layout, ...] = ()
    # Published checkpoints, the best first: their files, or a file that ships with the package.
    variants: dict[str, tuple[Download, ...] | Path] = field(default_factory=dict)
    class_list: str = "kinetics400.txt"

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple((ASSETS / self.class_list).read_text("utf-8").splitlines())


def _deepmind(variant: str, index_id: str, data_id: str) -> tuple[Download, ...]:
    stem = f"{_DEEPMIND_SITE}/{variant}/model.ckpt"
    return (
        Download(f"{stem}.index", f"git-blob:{index_id}"),
        Download(f"{stem}.data-00000-of-00001", f"git-blob:{data_id}"),
    )


ZOO = {
    "i3d": Architecture(
        InceptionI3D,
        ClipSpec(num_frames=32, stride=2, resize=256, crop=224),
        (DEEPMIND, PIERGIAJ),
        {
            "rgb_imagenet": _deepmind(
                "rgb_imagenet",
                "5ab1058b8f4f89a896c01f67c0a4c96a31548af7",
                "2958652e0c9c48a65010c0ebda5c9cfd4edc7c18",
            ),
            "rgb_scratch": _deepmind(
                "rgb_scratch",
                "84dd4518e982d9ca6ce1ff02e95fca2e8cbb1f73",
                "fa7df95674dbf3579e7fccd954e51e706b4734c1",
            ),
        },
    ),
    "r3d_18": Architecture(
        R3D,
        ClipSpec(
            num_frames=16, stride=1, frame_rate=15, resize=(128, 171), crop=112, antialias=False
        ),
        (TORCHVISION,),
        {"kinetics400": (Download(f"{_TORCHVISION_SITE}/r3d_18-b3b3357e.pth", "sha256:b3b3357e"),)},
    ),
    "demo": Architecture(
        partial(R3D, widths=(16, 24, 48), blocks_per_stage=1),
        ClipSpec(num_frames=16, stride=1, resize=32, crop=32),
        variants={"motions": ASSETS / "demo.safetensors"},
        class_list="motions.txt",
    ),
}
