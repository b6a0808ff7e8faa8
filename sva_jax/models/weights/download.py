"""Fetches a publisher's checkpoint and checks it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from sva_jax.files import staged


@dataclass(frozen=True)
class Download:
    """A file and its hash: "sha256:", "sha1:" or "git-blob:", then as many digits as are known.

    The hash is None where the publisher gives none.
    """

    url: str
    known_hash: str | None

    def path_in(self, folder: Path) -> Path:
        return folder / self.url.rsplit("/", 1)[1]

    def fetch(self, folder: Path) -> Path:
        """Unless it is there. It stays, for a later release to convert again."""
        import pooch

        path = self.path_in(folder)
        if path.is_file() and not self._mismatch(path):
            return path
        with staged(path) as draft:
            try:
                pooch.HTTPDownloader(progressbar=True, chunk_size=2**20)(self.url, draft, None)
            except OSError as error:  # which includes every error of the network
                raise OSError(
                    f"Could not download {self.url} ({_cause(error)}). Try "
                    "again, or fetch it yourself and give its path as the weights."
                ) from error
            if mismatch := self._mismatch(draft):
                raise OSError(f"{self.url} has {mismatch}. It was discarded.")
        return path

    def _mismatch(self, path: Path) -> str | None:
        algorithm, digits = (self.known_hash or "sha256:").split(":")
        found = _digest(path, algorithm)
        return None if found.startswith(digits) else f"{algorithm} hash {found}, not {digits}"


def _digest(path: Path, algorithm: str) -> str:
    content = path.read_bytes()
    if algorithm == "git-blob":
        return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    return hashlib.new(algorithm, content).hexdigest()


def _cause(error: OSError) -> str:
    response = getattr(error, "response", None)
    return error.strerror or (
        type(error).__name__ if response is None else f"HTTP {response.status_code}"
    )
