"""Datasets that are not video files: TensorFlow Datasets, and drawn motions."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sva_jax.core.spec import ClipSpec
from sva_jax.datasets.motions import MOTIONS, draw_motion
from sva_jax.datasets.videos import Generated, Video
from sva_jax.wording import how_to_install


def motions(count: int, spec: ClipSpec) -> Iterator[Video]:
    def draw(motion: str, index: int) -> np.ndarray:
        return draw_motion(motion, spec, np.random.default_rng([1, index]))  # unseen in training

    for index in range(count):
        motion = list(MOTIONS)[index % len(MOTIONS)]
        source = Generated(partial(draw, motion, index), f"0-motion-{index}.")
        yield Video(f"{motion}/{index:06}", motion, source)


def tfds_videos(root: Path, name: str | None, split: str) -> Iterator[Video]:
    """A prepared dataset with "video" and "label" features. Nothing is downloaded.

    `root` is its version folder or, with a name such as "ucf101/ucf101_1", TFDS's data folder.
    """
    try:
        import tensorflow_datasets as tfds

        builder = tfds.builder_from_directory(_version_folder(root / (name or "")))
    except ImportError as error:
        raise ImportError(f"This dataset needs {error.name}. {how_to_install('tfds')}") from None
    info = builder.info
    if not {"video", "label"} <= set(info.features):
        raise ValueError(f"{info.name} has {sorted(info.features)}, not 'video' and 'label'.")
    if info.file_format not in tfds.core.FileFormat.with_random_access():
        raise ValueError(
            f"{info.name} is stored as {info.file_format.value}, which has no random access. "
            "With apache-beam and the ffmpeg program installed, prepare it in a new folder: tfds "
            f"build {info.full_name.rpartition('/')[0]} --file_format=array_record --data_dir=NEW"
        )
    examples = builder.as_data_source(split)
    no_decoding = tfds.decode.DeserializeMethod.DESERIALIZE_NO_DECODE
    undecoded = builder.as_data_source(split, deserialize_method=no_decoding)

    def frames(index: int) -> Any:
        return examples[index]["video"]

    for index in range(len(examples)):
        stored = undecoded[index].features.feature
        (number,) = stored["label"].int64_list.value
        pictures = (stored[key].SerializeToString() for key in sorted(stored) if "video" in key)
        digest = hashlib.sha256(b"".join(pictures)).hexdigest()[:32]
        source = Generated(partial(frames, index), f"0-{digest}")
        label = info.features["label"].int2str(number)
        yield Video(f"{split}/{index:07}", label, source)


def _version_folder(folder: Path) -> Path:
    found = sorted(
        path.parent
        for depth in range(3)
        for path in folder.glob("*/" * depth + "dataset_info.json")
    )
    if len(found) != 1:
        names = ", ".join(str(path.relative_to(folder)) for path in found) or "none"
        raise ValueError(
            f"{folder} must hold exactly one prepared TFDS dataset, but holds {names}."
        )
    return found[0]
