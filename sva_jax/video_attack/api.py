"""`attack_video`."""

from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from sva_jax.core.classes import check_finite
from sva_jax.engine.api import search_and_attack
from sva_jax.engine.checks import check_count, check_model
from sva_jax.engine.classifier import Classifier
from sva_jax.files import PathLike
from sva_jax.video.clips import sample_clip
from sva_jax.video_attack.attacked import AttackedVideo
from sva_jax.video_attack.source import Source


def attack_video(
    model: Classifier,
    path: PathLike,
    key: PRNGKeyArray,
    *,
    num_frames: int,
    label: int | None = None,
    target: int | None = None,
    **options: Any,
) -> AttackedVideo:
    """Attacks the video's own pixels, through the model's frame sampling, resize and crop.

    Args:
        model: A classifier with a `spec`.
        path: The video file, or a folder of its frames.
        key: For the attack.
        num_frames: How many of the video's frames may change. One sampled twice counts once.
        label: The true class. The default is the model's prediction.
        target: A class to reach.
        **options: `eps`, `method`, `top_k`, `loss` and `chunk_size`, as for `search_and_attack`.
    """
    check_model(model)
    if model.spec is None:
        raise ValueError("To read a video, the model needs a spec.")
    check_count("num_frames", num_frames, 0, model.spec.num_frames)
    sampled = sample_clip(Path(path), model.spec, keep_pictures=True)
    source = Source(model, sampled)
    check_finite(source.clean_logits, path)
    label = int(source.clean_logits.argmax()) if label is None else label
    options["num_frames"] = min(num_frames, len(source.frames))
    options["targets"] = None if target is None else np.array([target])
    found = search_and_attack(source.model, source.frames[None], np.array([label]), key, **options)
    return source.attacked(
        jax.tree.map(itemgetter(0), jax.device_get(found)), label, target, options.get("top_k", 1)
    )
