"""Any video classifier of transformers for which we have no port, through `from_torch`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from sva_jax.core.spec import ClipSpec
from sva_jax.engine.classifier import Classifier
from sva_jax.models.adapters.pytorch import from_torch
from sva_jax.models.weights import hub_configs
from sva_jax.models.weights.hub import CONFIG, Repository
from sva_jax.models.zoo import Preprocessing
from sva_jax.wording import first_few, how_to_install


def from_transformers(
    repository: Repository,
    preprocessing: Preprocessing | None,
    spec: ClipSpec | None,
    class_names: Sequence[str] | None,
) -> Classifier:
    """In float32, and on a GPU if PyTorch has one. No code comes from the repository."""
    kind = hub_configs.model_type(repository)
    try:
        import torch
        import transformers
        from transformers.models.auto.modeling_auto import (
            MODEL_FOR_VIDEO_CLASSIFICATION_MAPPING_NAMES as VIDEO_CLASSIFIERS,
        )
    except ImportError:
        raise ImportError(
            f"{repository} is a {kind} model that has no port here. {how_to_install('torch')}"
        ) from None
    if kind not in VIDEO_CLASSIFIERS:
        raise ValueError(
            f"{repository} is a {kind} model, and transformers' video classifiers are "
            f"{', '.join(VIDEO_CLASSIFIERS)}. A repository's own code is never run: build such a "
            "model yourself, and wrap it with from_torch."
        )
    folder, options = repository.file(CONFIG).parent, {"trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(folder, **options)
    frames = _setting(config, "num_frames", "frames_per_clip")
    side = _setting(config, "image_size", "crop_size")
    own_spec, mean, std = preprocessing or hub_configs.preprocessing(repository, frames, side)
    repository.checkpoints()
    module, report = transformers.AutoModelForVideoClassification.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **options
    )
    if missing := sorted(report["missing_keys"]):  # which transformers would leave random
        raise ValueError(f"{repository} lacks tensors of a classifier: {first_few(missing)}.")
    names = hub_configs.class_names(repository) or [*map(str, range(config.num_labels))]
    if class_names is not None and len(class_names) != len(names):
        raise ValueError(
            f"The weights have {len(names)} classes, but {len(class_names)} were named."
        )
    module = module.requires_grad_(False).to("cuda" if torch.cuda.is_available() else "cpu")
    spec, names = spec or own_spec, [*(class_names or names)]
    model = from_torch(module, layout="BTCHW", mean=mean, std=std, spec=spec, class_names=names)
    named = dataclasses.replace(model.apply_fn, architecture=kind, licence=repository.licence())  # type: ignore[type-var]
    return dataclasses.replace(model, apply_fn=named)


def _setting(config: Any, *names: str) -> Any:
    tables = config, getattr(config, "vision_config", None)
    return next(value for t in tables for name in names if (value := getattr(t, name, None)))
