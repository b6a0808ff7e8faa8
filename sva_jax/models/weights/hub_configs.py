"""What transformers' JSON files say of a model: its sizes, its preprocessing and its classes.

A key that a config leaves out has transformers' default. The preprocessing has no such defaults,
because they are seldom what a model was trained with.
"""

import re
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError

from sva_jax.core.spec import ClipSpec
from sva_jax.models.networks.transformer import ACTIVATIONS, Stack
from sva_jax.models.weights.hub import CONFIG, Repository, read_json
from sva_jax.models.zoo import Preprocessing

Depth = Annotated[int, Field(ge=1, le=256)]
Side = PositiveInt | tuple[PositiveInt, PositiveInt]
Size = Side | dict[str, PositiveInt | None]

_PROCESSORS = "preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json"


class Encoder(BaseModel):
    num_hidden_layers: Depth = 12
    hidden_size: PositiveInt = 768
    num_attention_heads: PositiveInt = 12
    intermediate_size: PositiveInt = 3072
    hidden_act: str = "gelu"
    layer_norm_eps: PositiveFloat = 1e-5

    def stack(self, has_bias: bool = True) -> Stack:
        widths = self.hidden_size, self.num_attention_heads, self.intermediate_size
        return Stack(
            self.num_hidden_layers, *widths, self.hidden_act, self.layer_norm_eps, has_bias
        )


class VideoEncoder(Encoder):
    num_frames: PositiveInt = 8
    image_size: Side = 224
    patch_size: Side = 16

    def sizes(self) -> dict[str, Any] | None:
        """The port's fields, or None for a kind that it does not cover."""
        crop, patch = _square(self.image_size), _square(self.patch_size)
        return {"frames": self.num_frames, "crop": crop, "patch": patch, "encoder": self.stack()}


class VideoMAE(VideoEncoder):
    num_frames: PositiveInt = 16
    layer_norm_eps: PositiveFloat = 1e-12
    tubelet_size: PositiveInt = 2
    use_mean_pooling: bool = True
    qv_bias: bool = True
    qkv_bias: bool | None = None  # its older name

    def sizes(self) -> dict[str, Any] | None:
        encoder = self.stack(self.qv_bias if self.qkv_bias is None else self.qkv_bias)
        own = {"encoder": encoder, "tube": self.tubelet_size, "pools": self.use_mean_pooling}
        return {**(super().sizes() or {}), **own}


class TimeSformer(VideoEncoder):
    layer_norm_eps: PositiveFloat = 1e-6
    qkv_bias: bool = True
    attention_type: str = "divided_space_time"

    def sizes(self) -> dict[str, Any] | None:
        sizes = {**(super().sizes() or {}), "encoder": self.stack(self.qkv_bias)}
        return sizes if self.attention_type == "divided_space_time" else None


class XCLIPVision(VideoEncoder):
    patch_size: Side = 32
    hidden_act: str = "quick_gelu"
    mit_num_hidden_layers: Depth = 1
    mit_hidden_size: PositiveInt = 512
    mit_num_attention_heads: PositiveInt = 8
    mit_intermediate_size: PositiveInt = 2048


class XCLIPText(Encoder):
    hidden_size: PositiveInt = 512
    num_attention_heads: PositiveInt = 8
    intermediate_size: PositiveInt = 2048
    hidden_act: str = "quick_gelu"
    vocab_size: PositiveInt = 49408
    max_position_embeddings: PositiveInt = 77


class XCLIP(BaseModel):
    vision_config: XCLIPVision | None = None
    text_config: XCLIPText | None = None
    vision_config_dict: XCLIPVision | None = None  # older names, which take precedence
    text_config_dict: XCLIPText | None = None
    projection_dim: PositiveInt = 512
    prompt_layers: Depth = 2
    prompt_num_attention_heads: PositiveInt = 8
    prompt_hidden_act: str = "quick_gelu"

    def sizes(self) -> dict[str, Any] | None:
        vision = self.vision_config_dict or self.vision_config or XCLIPVision()
        text, width = self.text_config_dict or self.text_config or XCLIPText(), self.projection_dim
        integration = vision.stack()._replace(
            depth=vision.mit_num_hidden_layers,
            width=vision.mit_hidden_size,
            heads=vision.mit_num_attention_heads,
            mlp_width=vision.mit_intermediate_size,
        )
        prompts = self.prompt_layers, width, self.prompt_num_attention_heads, 4 * width
        return {
            **(vision.sizes() or {}),
            "integration": integration,
            "prompts": Stack(*prompts, self.prompt_hidden_act, text.layer_norm_eps, False),
            "text": text.stack(),
            "words": text.vocab_size,
            "longest_text": text.max_position_embeddings,
        }


_PORTS: dict[str, type[XCLIP] | type[VideoEncoder]] = {
    "xclip": XCLIP,
    "videomae": VideoMAE,
    "timesformer": TimeSformer,
}


class AnyModel(BaseModel):
    model_type: str
    id2label: dict[int, str | int] | None = None


class Processor(BaseModel):
    do_resize: bool = True
    size: Size | None = None
    do_center_crop: bool | None = None
    crop_size: Size | None = None
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / 255
    offset: bool = False  # ViViT's: whether 1 is subtracted after rescaling
    do_normalize: bool = True
    image_mean: float | tuple[float, float, float] | None = None
    image_std: PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None


def model_type(repository: Repository) -> str:
    return _config(repository, AnyModel).model_type


def port_sizes(repository: Repository) -> dict[str, Any] | None:
    """The fields of our port of this model, or None if we have none."""
    table = _PORTS.get(model_type(repository))
    if table is None or (sizes := _config(repository, table).sizes()) is None:  # type: ignore[attr-defined]
        return None
    stacks = [value for value in sizes.values() if isinstance(value, Stack)]
    if any(stack.width % stack.heads for stack in stacks):
        raise ValueError(f"In the {CONFIG} of {repository}, the heads do not divide a hidden size.")
    is_covered = all(stack.activation in ACTIVATIONS for stack in stacks)
    return sizes if is_covered and None not in sizes.values() else None


def class_names(repository: Repository) -> tuple[str, ...] | None:
    """None if the config names none, or has only placeholders such as LABEL_0."""
    labels = _config(repository, AnyModel).id2label or {}
    if sorted(labels) != list(range(len(labels))):
        raise ValueError(
            f"In the {CONFIG} of {repository}, id2label must count from 0 without gaps."
        )
    names = tuple(str(labels[number]) for number in range(len(labels)))
    return None if all(re.fullmatch(r"LABEL_\d+", name) for name in names) else names


def preprocessing(repository: Repository, frames: int, side: Any) -> Preprocessing:
    """For a network that takes so many frames, of this side."""
    try:
        path = repository.first_of(*_PROCESSORS)
    except FileNotFoundError as error:
        remedy = "It says how to normalise pixels. Save the model's processor beside it."
        raise FileNotFoundError(f"{error} {remedy}") from None
    content = read_json(path)
    content = content.get("video_processor") or content.get("image_processor") or content
    steps = _validated(Processor, content, str(path))
    if steps.do_normalize and None in (steps.image_mean, steps.image_std):
        raise ValueError(f"{path} must give image_mean and image_std.")
    resize = _size(steps.size) if steps.do_resize and steps.size else side
    crops = steps.do_center_crop is not False and steps.crop_size
    if (crop := _square(_size(steps.crop_size) if crops else side)) is None:
        raise ValueError(f"{repository} takes frames that are not square, and a clip's must be.")
    mean, std = (steps.image_mean, steps.image_std) if steps.do_normalize else (0.0, 1.0)
    scale, offset = (255 * steps.rescale_factor, steps.offset) if steps.do_rescale else (255, 0)
    colours = (np.broadcast_to(x, 3) / scale for x in (np.add(mean, offset), std))  # type: ignore[arg-type]
    sampling = _sampling(model_type(repository), frames)
    spec = ClipSpec(num_frames=frames, resize=resize, crop=crop, **sampling)
    return Preprocessing(spec, *(tuple(values.tolist()) for values in colours))


def _sampling(kind: str, frames: int) -> dict[str, Any]:
    """No file says which frames to take. These are the publishers' choices for Kinetics."""
    strides = {"videomae": 4, "timesformer": max(4, 256 // frames)}
    return {"stride": strides[kind]} if kind in strides else {"sampling": "spread"}


def _size(size: Any) -> Any:
    if not isinstance(size, dict):
        return size
    return size.get("shortest_edge") or (size.get("height"), size.get("width"))


def _square(size: Side) -> int | None:
    if isinstance(size, int):
        return size
    return size[0] if size[0] == size[1] else None


def _config[Table: BaseModel](repository: Repository, table: type[Table]) -> Table:
    return _validated(table, read_json(repository.file(CONFIG)), f"the {CONFIG} of {repository}")


def _validated[Table: BaseModel](table: type[Table], content: Any, place: str) -> Table:
    try:
        return table.model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise ValueError(f"In {place}, {key} is wrong: {fault['msg']}.") from None
