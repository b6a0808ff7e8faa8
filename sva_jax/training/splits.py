"""The videos to train on, and those to validate on, which are never the same."""

from collections.abc import Callable, Sequence

from sva_jax.datasets.contents import not_among
from sva_jax.datasets.videos import Video
from sva_jax.training.config import Config


def training_and_validation(
    config: Config, model_classes: Sequence[str], warn: Callable[[str], None]
) -> tuple[list[Video], list[Video]]:
    training, validation = config.splits
    videos = _present(training.videos([model_classes]), warn)
    if validation is None:
        return videos, []
    listed = _present(validation.videos([model_classes, {str(v.label) for v in videos}]), warn)
    unseen = not_among(listed, videos)
    if repeated := len(listed) - len(unseen):
        warn(f"{repeated} of {len(listed)} validation videos are left out, being trained on too.")
    return videos, unseen


def _present(videos: list[Video], warn: Callable[[str], None]) -> list[Video]:
    if missing := [video.name for video in videos if not video.exists]:
        warn(f"{len(missing)} of {len(videos)} listed videos are missing, such as {missing[0]}.")
    return [video for video in videos if video.exists]
