"""From a video file, or a folder of its frames, to clips."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from sva_jax.core.spec import ClipSpec
from sva_jax.files import PathLike
from sva_jax.video import decoding
from sva_jax.video.frame_folders import frame_files, read_image
from sva_jax.video.pictures import Picture
from sva_jax.video.sampling import Footage, SampledClip
from sva_jax.video.survey import check_whole, survey
from sva_jax.video.timing import DEFAULT_FRAME_RATE, Timing


def read_clip(path: PathLike, spec: ClipSpec) -> UInt8[np.ndarray, "T H W 3"]:
    """The clip that `spec` describes, upright and in RGB. Only its own frames are ever held.

    `path` is a video file, or a folder of numbered images, which count as 25 frames a second.
    """
    if not isinstance(spec, ClipSpec):
        raise TypeError(f"Reading a clip needs a ClipSpec, such as model.spec, but got {spec!r}.")
    return sample_clip(Path(path), spec).clip


def sample_clip(
    path: Path,
    spec: ClipSpec,
    warn: Callable[[str], None] = partial(warnings.warn, stacklevel=3),  # noqa: B008
    *,
    keep_pictures: bool = False,
) -> SampledClip:
    (sampled,) = sample_clips(path, [spec], keep_pictures=keep_pictures)
    if damage := sampled.footage.damage:
        warn(f"{path} {damage}")
    return sampled


def sample_clips(
    path: Path,
    specs: Sequence[ClipSpec],
    *,
    keep_pictures: bool = False,
    frame_rate: float = DEFAULT_FRAME_RATE,
    listed_length: int | None = None,
) -> list[SampledClip]:
    """One clip for each spec, from one decoding. The last two arguments are for a folder."""
    if not path.is_dir():
        return _from_file(path, specs, keep_pictures)
    files = frame_files(path.absolute())
    check_whole(path, (len(files) + 1) / (listed_length or 1))  # lists often count one too many
    size, timing = read_image(files[0]).pixels.shape[:2], Timing.steady(len(files), frame_rate)
    footage = Footage(timing, size, partial(map, read_image, files))
    clips = [SampledClip(spec, footage, keep_pictures=keep_pictures) for spec in specs]
    _fill(clips, (partial(read_image, file) for file in files))
    return clips


def _from_file(path: Path, specs: Sequence[ClipSpec], keep_pictures: bool) -> list[SampledClip]:
    # Only decoding tells the true frames and times. A good guess saves decoding twice.
    (timing, share, is_torn), one_thread = survey(path), False
    check_whole(path, share)
    for _ in range(3):
        with decoding.open_video(path) as stream:
            codec = stream.codec_context
            size = codec.height, codec.width * float(stream.sample_aspect_ratio or 1)
            pictures = partial(decoding.pictures, path.absolute(), one_thread=one_thread)
            guess = Footage(timing, size, pictures)
            clips = [SampledClip(spec, guess, keep_pictures=keep_pictures) for spec in specs]
            _fill(clips, decoded := decoding.Decoding(stream, one_thread=one_thread))
            if not decoded.length:
                raise ValueError(f"{path} has no frame that can be decoded.")
            timing = decoded.timing()
        if decoded.faults and not one_thread:
            one_thread = True
            continue
        check_whole(path, decoded.length / (decoded.length + max(decoded.faults_at_end - 1, 0)))
        damage = None
        if decoded.faults or is_torn or share < 1 - 1 / decoded.length:
            damage = f"is damaged. The {decoded.length} frames that a player shows were read."
        footage = Footage(timing, size, pictures, path.absolute(), damage)
        if all(clip.moves_to(footage) for clip in clips):
            return clips
    raise ValueError(f"{path} changed while it was being read.")


def _fill(clips: list[SampledClip], frames: Iterable[Callable[[], Picture]]) -> None:
    wanted = {number for clip in clips for number in clip.source_frames.tolist()}
    for number, make_picture in enumerate(frames):
        if number in wanted:
            picture = make_picture()
            for clip in clips:
                clip.add(number, picture)
