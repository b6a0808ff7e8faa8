"""Each publisher's names for our tensors."""

from sva_jax.models.weights.layouts import Layout, Renames


def _torch(*renames: Renames, repeats: str | None = None) -> Layout:
    leaves = (r"/(kernel|scale)$", "/weight"), (r"/(mean|var)$", r"/running_\1"), ("/", ".")
    return Layout((*(rename for group in renames for rename in group), *leaves), repeats=repeats)


def _unit(ours: str, conv: str, norm: str) -> Renames:
    """A convolution and its BatchNorm."""
    return (f"{ours}/kernel", f"{conv}/kernel"), (f"{ours}/norm/", f"{norm}/")


def _sequence(ours: str, theirs: str, first: int = 0) -> Renames:
    """The same, as neighbours in a torch Sequential."""
    return _unit(ours, f"{theirs}/{first}", f"{theirs}/{first + 1}")


def _stages(pathway: str, *theirs: str) -> Renames:
    """The containers of a pathway's blocks, by stage."""
    return tuple((f"^{pathway}{stage}_", f"{name}/") for stage, name in enumerate(theirs, 1))


_LAYERS = _stages("layer", "layer1", "layer2", "layer3", "layer4")
_FC = (("^head", "fc"),)
_DOWNSAMPLE = _sequence("downsample", "downsample")

TORCHVISION_R3D = _torch(
    _LAYERS, _FC, _DOWNSAMPLE, _sequence("^stem", "stem"), _sequence(r"conv(\d)", r"conv\1")
)

TORCHVISION_R2PLUS1D = _torch(
    _LAYERS, _FC, _DOWNSAMPLE, _sequence("^stem", "stem"), _sequence("^stem_time", "stem", 3),
    _sequence("conv1", "conv1/0"), _unit("conv2", "conv1/0/3", "conv1/1"),
    _sequence("conv3", "conv2/0"), _unit("conv4", "conv2/0/3", "conv2/1"),
)  # fmt: skip

_GLUONCV_BLOCK = (*_DOWNSAMPLE, *_unit(r"conv(\d)", r"conv\1", r"bn\1"))

GLUONCV_I3D = _torch(
    _stages("layer", *(f"res_layers/{stage}" for stage in range(4))),
    _FC, _GLUONCV_BLOCK, _sequence("^stem", "first_stage"),
    repeats=r"head\.1\.",  # fc again
)  # fmt: skip

GLUONCV_SLOWFAST = _torch(
    *(_stages(path, *(f"{path}_res{n}" for n in range(2, 6))) for path in ("slow", "fast")),
    _FC, _GLUONCV_BLOCK, _unit("_stem", "_conv1", "_bn1"),
    _sequence("lateral1", "lateral_p1"), _sequence(r"lateral(\d)", r"lateral_res\1"),
)  # fmt: skip

GLUONCV_IRCSN = _torch(
    _LAYERS, (("^head", "out_fc"),), _sequence("downsample", "down_sample"),
    _unit("conv3", "conv4", "bn4"), _unit("conv2", "conv3", "bn3"),
    _unit("(conv1|stem)", "conv1", "bn1"),
)  # fmt: skip

_PYTORCHVIDEO_COMMON = (
    ("^head", "blocks/6/proj"),
    *_unit("downsample", "branch1_conv", "branch1_norm"),
    *_unit("conv1", "branch2/conv_a", "branch2/norm_a"),
    *_unit("conv2", "branch2/conv_b", "branch2/norm_b"),
    *_unit("conv3", "branch2/conv_c", "branch2/norm_c"),
    *_unit("stem", "stem/conv", "stem/norm"),
)

PYTORCHVIDEO_I3D = _torch(
    _PYTORCHVIDEO_COMMON, (("^stem", "blocks/0"),),
    _stages("layer", *(f"blocks/{place}/res_blocks" for place in (1, 3, 4, 5))),
)  # fmt: skip

PYTORCHVIDEO_SLOWFAST = _torch(
    _PYTORCHVIDEO_COMMON,
    _unit(r"^lateral(\d)", r"lateral\1/conv_fast_to_slow", r"lateral\1/norm"),
    tuple((f"^lateral{stage + 1}", f"blocks/{stage}/multipathway_fusion") for stage in range(4)),
    (
        (r"^(slow|fast)_stem", r"blocks/0/\1"),
        (r"^(slow|fast)(\d)_", r"blocks/\2/\1/res_blocks/"),
        ("/slow/", "/multipathway_blocks/0/"),
        ("/fast/", "/multipathway_blocks/1/"),
    ),
)

PIERGIAJ = _torch(_unit("^(?!head)(.*)", r"\1/conv3d", r"\1/bn"), (("^head", "logits/conv3d"),))

DEEPMIND = Layout((
    ("Mixed_5b/b2b", "Mixed_5b/Branch_2/Conv3d_0a_3x3"),  # the publisher's one irregular name
    (r"/b([012])a?/", r"/Branch_\1/Conv3d_0a_1x1/"),
    (r"/b([12])b/", r"/Branch_\1/Conv3d_0b_3x3/"),
    ("/b3b/", "/Branch_3/Conv3d_0b_1x1/"),
    ("^head/bias", "head/conv_3d/b"),
    ("^head", "Logits/Conv3d_0c_1x1"),
    ("/kernel", "/conv_3d/w"),
    ("/norm/bias", "/batch_norm/beta"),
    ("/norm/mean", "/batch_norm/moving_mean"),
    ("/norm/var", "/batch_norm/moving_variance"),
    ("^", "RGB/inception_i3d/"),
    (".*/norm/scale", ""),
), is_torch=False)  # fmt: skip


def _transformers(*renames: Renames) -> Layout:
    """Softmax cancels the keys' bias, so the ports have none."""
    return _torch(*renames, repeats=r".*\.(key\.bias|k_proj\.bias|position_ids)$")


def _vit(prefix: str) -> Renames:
    return (
        ("/attention/norm", "/layernorm_before"),
        (r"^(block\d+)/norm", r"\1/layernorm_after"),
        ("/(query|key|value)/", r"/attention/\1/"),
        ("/out/", "/output/dense/"),
        ("/up/", "/intermediate/dense/"),
        ("/down/", "/output/dense/"),
        (r"^block(\d+)", rf"{prefix}/encoder/layer/\1"),
        ("^patches", f"{prefix}/embeddings/patch_embeddings/projection"),
        ("^norm", f"{prefix}/layernorm"),
        ("^head", "classifier"),
    )


VIDEOMAE = _transformers(_vit("videomae"), (("^pooled_norm", "fc_norm"),))

TIMESFORMER = _transformers(
    (
        (r"^time(\d+)/norm", r"block\1/temporal_layernorm"),
        (r"^time(\d+)", r"block\1/temporal_attention"),
        (r"^after_time(\d+)", r"block\1/temporal_dense"),
        ("^class_token", "timesformer/embeddings/cls_token"),
        ("^places", "timesformer/embeddings/position_embeddings"),
        ("^times$", "timesformer/embeddings/time_embeddings"),
    ),
    _vit("timesformer"),
)

XCLIP = _transformers((
    ("^head/.*", ""),  # made from the class names
    (r"^(prompt\d+)/attention/norm", r"\1/norm1"),
    (r"^(prompt\d+)/attention/out", r"\1/attention/proj"),
    (r"^(prompt\d+)/attention", r"\1/cross_attn"),
    (r"^(prompt\d+)/norm/", r"\1/norm3/"),
    (r"^(prompt\d+)/up", r"\1/mlp/0"),
    (r"^(prompt\d+)/down", r"\1/mlp/3"),
    (r"^prompt(\d+)", r"prompts_generator/decoder/\1"),
    ("^prompt_weight", "prompts_generator/alpha"),
    ("^scene_norm", "prompts_generator/layernorm"),
    ("^patch_norm", "prompts_visual_layernorm"),
    ("^patch_projection/kernel", "prompts_visual_projection"),
    (r"^exchange(\d+)/norm", r"block\1/message_ln"),
    (r"^exchange(\d+)", r"block\1/message_attn"),
    (r"^message(\d+)", r"block\1/message_fc"),
    ("/attention/norm", "/layer_norm1"),
    (r"(\d)/norm/", r"\1/layer_norm2/"),
    ("/attention/", "/self_attn/"),
    ("/(q)uery/|/(k)ey/|/(v)alue/|/(out)/", r"/\1\2\3\4_proj/"),
    ("/up/", "/mlp/fc1/"),
    ("/down/", "/mlp/fc2/"),
    (r"^block(\d+)", r"vision_model/encoder/layers/\1"),
    ("^patches", "vision_model/embeddings/patch_embedding"),
    ("^class_token", "vision_model/embeddings/class_embedding"),
    ("^places", "vision_model/embeddings/position_embedding/weight"),
    ("^first_norm", "vision_model/pre_layernorm"),
    ("^last_norm", "vision_model/post_layernorm"),
    ("^projection", "visual_projection"),
    (r"^integration(\d+)", r"mit/encoder/layers/\1"),
    ("^times", "mit/position_embedding"),
    ("^log_scale", "logit_scale"),
    (r"^text/block(\d+)", r"text_model/encoder/layers/\1"),
    ("^text/words", "text_model/embeddings/token_embedding/weight"),
    ("^text/places", "text_model/embeddings/position_embedding/weight"),
    ("^text/norm", "text_model/final_layer_norm"),
    ("^text/projection", "text_projection"),
))  # fmt: skip
