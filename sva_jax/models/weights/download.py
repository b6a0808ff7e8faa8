"""Fetches a publisher's checkpoint and checks it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Download:
    """A file and its hash: "sha256:", "sha1:" or "git-blob:", then as many digits as are known.

    The hash is None where the publisher gives none.
    """

    url: str
    known_hash: str | None

    def fetch(self, folder: Path) -> Path:
        import pooch

        path = folder / self.url.rsplit("/", 1)[1]
        try:
            pooch.HTTPDownloader(progressbar=True, chunk_size=2**20)(self.url, path, None)
        except OSError as error:  # which includes every error of the network
            raise OSError(
                f"Could not download {self.url} ({_cause(error)}). Try "
                "again, or fetch it yourself and give its path as the weights."
            ) from error
        algorithm, digits = (self.known_hash or "sha256:").split(":")
        if not (found := _digest(path, algorithm)).startswith(digits):
            raise OSError(
                f"{self.url} has {algorithm} hash {found}, not {digits}. It was discarded."
            )
        return path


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
