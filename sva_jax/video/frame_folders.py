"""A video that is kept as a folder of numbered images, such as img_00001.jpg."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sva_jax.video.pictures import Picture, check_size
from sva_jax.wording import first_few

IMAGE_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")

_NUMBERED = re.compile(r"(?!\.)(.*?)(\d+)(\D*)")
_OPTICAL_FLOW = re.compile(r".*flow.*|[xyuv]_?", re.IGNORECASE)  # kept beside the frames


def numbered_images(names: Iterable[str]) -> Iterator[re.Match[str]]:
    """Each with three groups: what precedes its number, the number, and what follows."""
    images = (_NUMBERED.fullmatch(name) for name in names if name.lower().endswith(IMAGE_SUFFIXES))
    return (image for image in images if image and not _OPTICAL_FLOW.fullmatch(image[1]))


def frame_files(folder: Path) -> list[Path]:
    """In the order of their numbers, with or without leading zeros."""
    series: dict[str, dict[int, str]] = defaultdict(dict)
    for image in numbered_images(os.listdir(folder)):  # noqa: PTH208
        frames = series[f"{image[1]}*{image[3]}".lower()]
        if (other := frames.setdefault(int(image[2]), image[0])) != image[0]:
            raise ValueError(f"{folder} has two frames of one number: {other} and {image[0]}.")
    if len(series) != 1:
        found = f"several: {first_few(sorted(series))}" if series else "none"
        raise ValueError(f"{folder} must hold one series of numbered images, but holds {found}.")
    (frames,) = series.values()
    return [folder / frames[number] for number in sorted(frames)]


def read_image(path: Path) -> Picture:
    try:
        with Image.open(path) as image:
            check_size(path.parent, *image.size)
            if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
                return Picture(
                    np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, 2)
                )
            return Picture(np.asarray(ImageOps.exif_transpose(image).convert("RGB")))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} is damaged or is not an image: {error}.") from error
