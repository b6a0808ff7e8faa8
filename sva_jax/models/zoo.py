"""The models that `load_model` knows: a table."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sva_jax.core.spec import ClipSpec
from sva_jax.models.networks.backbone import Backbone, Colours
from sva_jax.models.networks.i3d import InceptionI3D
from sva_jax.models.networks.resnet import IRCSN, R3D, R2Plus1D, ResNetI3D
from sva_jax.models.networks.slowfast import SlowFast
from sva_jax.models.networks.timesformer import TimeSformer
from sva_jax.models.networks.videomae import VideoMAE
from sva_jax.models.networks.xclip import XCLIP
from sva_jax.models.weights import publishers
from sva_jax.models.weights.download import Download
from sva_jax.models.weights.hub import OnHub
from sva_jax.models.weights.layouts import Layout

ASSETS = Path(__file__).parent / "assets"
DEFAULT_MODEL = "i3d"


class Preprocessing(NamedTuple):
    spec: ClipSpec
    mean: Colours
    std: Colours


class Variant(NamedTuple):
    """A published checkpoint: its files, a model on the hub, or a file in the package."""

    files: tuple[Download, ...] | OnHub | Path
    top_1: float | None  # in percent: the publisher's own figure on Kinetics-400, from many views


@dataclass(frozen=True)
class Port:
    """One publisher's build of a network."""

    module: Callable[..., Backbone]
    preprocessing: Preprocessing
    layouts: tuple[Layout, ...]
    licence: str  # of the publisher's repository
    variants: dict[str, Variant] = field(default_factory=dict)  # the default first
    class_list: str = "kinetics400.txt"

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple((ASSETS / self.class_list).read_text("utf-8").splitlines())


_KINETICS = (0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_GREY = (0.45, 0.45, 0.45), (0.225, 0.225, 0.225)

_SMALL = partial(ClipSpec, resize=(128, 171), crop=112, antialias=False)
AUTHORS = Preprocessing(_SMALL(sampling="authors", decode_size=(256, 342)), *_KINETICS)
_TORCHVISION = Preprocessing(_SMALL(num_frames=16, stride=1, frame_rate=15), *_KINETICS)
_GLUONCV = Preprocessing(ClipSpec(resize=(256, 340)), *_IMAGENET)


def _deepmind(variant: str, top_1: float, index_id: str, data_id: str) -> dict[str, Variant]:
    stem = (
        "https://raw.githubusercontent.com/google-deepmind/kinetics-i3d/"
        f"0667e889a5904b4dc122e0ded4c332f49f8df42c/data/checkpoints/{variant}/model.ckpt"
    )
    index = Download(f"{stem}.index", f"git-blob:{index_id}")
    data = Download(f"{stem}.data-00000-of-00001", f"git-blob:{data_id}")
    return {variant: Variant((index, data), top_1)}


def _torchvision(module: type[Backbone], layout: Layout, name: str, top_1: float) -> Port:
    file = Download(f"https://download.pytorch.org/models/{name}.pth", f"sha256:{name[-8:]}")
    variants = {"kinetics400": Variant((file,), top_1)}
    return Port(module, _TORCHVISION, (layout,), "BSD-3-Clause", variants)


def _gluoncv(name: str, top_1: float, sha1: str) -> dict[str, Variant]:
    site = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/torch/models"
    file = Download(f"{site}/{name}_kinetics400-{sha1[:8]}.pth", f"sha1:{sha1}")
    return {"gluoncv": Variant((file,), top_1)}


def _pytorchvideo(
    module: Callable[..., Backbone], layout: Layout, frames: int, name: str, top_1: float
) -> Port:
    site = "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics"
    spec = ClipSpec(
        num_frames=frames, stride=64 // frames, frame_rate=30, crop=256, antialias=False
    )
    variants = {"pytorchvideo": Variant((Download(f"{site}/{name}.pyth", None),), top_1)}
    return Port(module, Preprocessing(spec, *_GREY), (layout,), "Apache-2.0", variants)


def _on_hub(name: str, top_1: float, commit: str) -> dict[str, Variant]:
    return {"kinetics400": Variant(OnHub(name, commit), top_1)}


_SlowFast101 = partial(SlowFast, depths=(3, 4, 23, 3), lateral_size=5)

# A key is the model's name and, after a slash, the publisher of a further build of it.
ZOO = {
    "i3d": Port(
        InceptionI3D,
        Preprocessing(ClipSpec(stride=1, frame_rate=25), (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
        (publishers.DEEPMIND, publishers.PIERGIAJ),
        "Apache-2.0",
        _deepmind("rgb_imagenet", 71.1,
                  "5ab1058b8f4f89a896c01f67c0a4c96a31548af7",
                  "2958652e0c9c48a65010c0ebda5c9cfd4edc7c18")
        | _deepmind("rgb_scratch", 68.4,
                    "84dd4518e982d9ca6ce1ff02e95fca2e8cbb1f73",
                    "fa7df95674dbf3579e7fccd954e51e706b4734c1"),
    ),
    "i3d_r50": Port(
        ResNetI3D, _GLUONCV, (publishers.GLUONCV_I3D,), "Apache-2.0",
        _gluoncv("i3d_resnet50_v1", 74.87, "185454973645ff66b6310e715863384db135d87f"),
    ),
    "i3d_r50/pytorchvideo": _pytorchvideo(
        partial(ResNetI3D, time_stride=1, head_pool=(4, 7, 7)),
        publishers.PYTORCHVIDEO_I3D, 8, "I3D_8x8_R50", 73.27,
    ),
    "slowfast_r50": Port(
        SlowFast, _GLUONCV, (publishers.GLUONCV_SLOWFAST,), "Apache-2.0",
        _gluoncv("slowfast_8x8_resnet50", 76.66, "e94e9a57eaa2f4dde12673bc6632f9aa090d8c21"),
    ),
    "slowfast_r50/pytorchvideo": _pytorchvideo(
        partial(SlowFast, as_pytorchvideo=True),
        publishers.PYTORCHVIDEO_SLOWFAST, 32, "SLOWFAST_8x8_R50", 76.94,
    ),
    "slowfast_r101": Port(
        _SlowFast101, _GLUONCV, (publishers.GLUONCV_SLOWFAST,), "Apache-2.0",
        _gluoncv("slowfast_8x8_resnet101", 76.95, "db5e9fef55b28eb55b6dc7b2cba98d0c14fc3568"),
    ),
    "slowfast_r101/pytorchvideo": _pytorchvideo(
        partial(_SlowFast101, as_pytorchvideo=True),
        publishers.PYTORCHVIDEO_SLOWFAST, 32, "SLOWFAST_8x8_R101", 77.90,
    ),
    "ircsn_152": Port(
        IRCSN, Preprocessing(ClipSpec(), *_IMAGENET), (publishers.GLUONCV_IRCSN,),
        "Apache-2.0",
        _gluoncv("ircsn_v2_resnet152_f32s2", 83.18, "82855d2c85a888e96477130253b90a4892bdc649"),
    ),
    "r3d_18": _torchvision(R3D, publishers.TORCHVISION_R3D, "r3d_18-b3b3357e", 63.2),
    "r2plus1d_18": _torchvision(
        R2Plus1D, publishers.TORCHVISION_R2PLUS1D, "r2plus1d_18-91a641e6", 67.46
    ),
    # A transformer's own JSON files give its sizes and preprocessing. These serve "random".
    "xclip": Port(
        XCLIP, Preprocessing(ClipSpec(num_frames=8, resize=224, sampling="spread"), *_IMAGENET),
        (publishers.XCLIP,), "MIT",
        _on_hub("microsoft/xclip-base-patch32", 80.4, "a2e27a78a2b5d802e894b8a1ef14f3a8ce490963"),
    ),
    "videomae": Port(
        VideoMAE, Preprocessing(ClipSpec(num_frames=16, stride=4, resize=224), *_IMAGENET),
        (publishers.VIDEOMAE,), "CC-BY-NC-4.0",
        _on_hub("MCG-NJU/videomae-base-finetuned-kinetics", 80.9,
                "488eb9a0565f257b32866000305c8178965eb9f6"),
    ),
    "timesformer": Port(
        TimeSformer, Preprocessing(ClipSpec(num_frames=8, stride=32, resize=224), *_GREY),
        (publishers.TIMESFORMER,), "CC-BY-NC-4.0",
        _on_hub("facebook/timesformer-base-finetuned-k400", 77.9,
                "8aaf40ea7d3d282dcb0a5dea01a198320d15d6c0"),
    ),
    "demo": Port(
        partial(R3D, widths=(16, 24, 48), blocks_per_stage=1),
        Preprocessing(ClipSpec(num_frames=16, stride=1, resize=32, crop=32), *_KINETICS),
        (), "MIT", {"motions": Variant(ASSETS / "demo.safetensors", None)}, "motions.txt",
    ),
}  # fmt: skip


def model_name(architecture: str) -> str:
    return architecture.partition("/")[0]


def architectures_of(name: str) -> list[str]:
    """The keys of this model's builds, the default first."""
    tidy = str(name).lower().replace("-", "_").replace("x_clip", "xclip")
    if not (found := [key for key in ZOO if tidy in (key, model_name(key))]):
        names = ", ".join(dict.fromkeys(map(model_name, ZOO)))
        raise ValueError(
            f"Unknown model {name!r}. The models are: {names}. For another, give hf://owner/name "
            "or its folder as the weights or, to a command, package.module:factory as the model."
        )
    return found
