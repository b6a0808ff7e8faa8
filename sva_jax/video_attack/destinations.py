"""Where each video's results go, settled before any long work."""

import tempfile
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from sva_jax.files import local_path

RESULT_FILES = ("adversarial.mkv", "summary.png", "preview.mp4", "result.json")


def result_folders(videos: Sequence[Path], out: Path, *, overwrite: bool) -> list[Path]:
    """`out/<stem>` for each video. Raises if one would replace another, or an earlier result."""
    out = local_path(out)
    folders = [out / (video.stem if video.stem.strip(".") else video.name) for video in videos]
    owners: dict[str, Path] = {}
    for video, folder in zip(videos, folders, strict=True):
        if not video.exists():
            raise FileNotFoundError(f"There is no video file at {video}.")
        # Many file systems take these for the same name.
        name = unicodedata.normalize("NFC", folder.name).casefold()
        if name in owners:
            raise ValueError(
                f"{owners[name]} and {video} would both be saved in {folder}. Attack them "
                "with different --out folders."
            )
        owners[name] = video
        if video.resolve() == (folder / RESULT_FILES[0]).resolve():
            raise ValueError(f"The result would replace {video} itself. Choose another --out.")
        check_free(folder, overwrite=overwrite)
    return folders


def check_free(folder: Path, *, overwrite: bool) -> None:
    """Raises unless results can be written to this folder without replacing anything unasked."""
    existing = next(
        path for path in (local_path(folder), *folder.absolute().parents) if path.exists()
    )
    if not existing.is_dir():
        raise NotADirectoryError(f"{existing} is a file, so results cannot go in it.")
    if existing == folder and any(folder.iterdir()) and not overwrite:
        raise FileExistsError(
            f"{folder} already has files. Choose another --out, or add --overwrite."
        )
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise OSError(f"Cannot write in {existing}: {error.strerror}.") from error
