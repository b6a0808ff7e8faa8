"""Where downloads are kept, and how files are written so that an interruption loses nothing."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PathLike = str | os.PathLike[str]

MOST_COMPILED_BYTES = 2 * 2**30

_DRAFTS = ".partial-"


def local_path(path: PathLike) -> Path:
    """Refuses a URL, which would become a local folder such as "gs:", and be lost with the VM."""
    if scheme := re.match(r"([a-z][a-z0-9+.-]+):[/\\]+(.*)", os.fspath(path), re.IGNORECASE):
        raise ValueError(
            f"{scheme[1]}://{scheme[2]} is a URL, and sva takes only local paths. Mount the "
            "bucket, as with gcsfuse or s3fs, and give the path of that folder."
        )
    return Path(path)


def cache_folder() -> Path:
    """$SVA_CACHE, or the user's cache folder."""
    import platformdirs

    folder = os.environ.get("SVA_CACHE") or platformdirs.user_cache_path("sva_jax")
    return local_path(folder).expanduser()


def compiled_folder() -> Path:
    """For programs, which are run as they are found. Those unused the longest make room."""
    folder = cache_folder() / "compiled"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileNotFoundError):  # another process is doing the same
        facts = {path: path.stat() for path in folder.iterdir() if path.is_file()}
        size = sum(fact.st_size for fact in facts.values())
        for path in sorted(facts, key=lambda path: max(facts[path].st_atime, facts[path].st_mtime)):
            if size > MOST_COMPILED_BYTES:
                path.unlink()
                size -= facts[path].st_size
    return folder


@contextmanager
def staged(target: Path, *, merge: bool = False) -> Iterator[Path]:
    """A path to write a file or folder at. It becomes `target`, in one step, once it is whole.

    A file replaces a file. A folder never replaces one that has files, but can `merge` into it.
    """
    merge = local_path(target).is_dir() and merge
    home = target if merge else target.parent
    home.mkdir(parents=True, exist_ok=True)
    with _naming(target), tempfile.TemporaryDirectory(prefix=_DRAFTS, dir=home) as folder:
        draft = Path(folder, "draft")
        yield draft
        files = sorted(draft.iterdir()) if draft.is_dir() else [draft]
        for path in files:
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        if merge:
            for path in files:
                path.replace(target / path.name)
        else:
            draft.replace(target)


@contextmanager
def _naming(target: Path) -> Iterator[None]:
    """A full disk's error names no file, and others name the draft, which users never see."""
    try:
        yield
    except OSError as error:
        if error.errno and (error.filename is None or _DRAFTS in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(target)) from error
        raise
