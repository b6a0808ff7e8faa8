"""The files of a model in transformers' layout: in a folder, or on the Hugging Face hub."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SCHEME = "hf://"
CONFIG = "config.json"
CHECKPOINTS = ("model.safetensors", "pytorch_model.bin")

_ADDRESS = re.compile(r"hf://([\w.-]+/[\w.-]+)(?:@(refs/pr/\d+|[^/]+))?((?:/[\w][\w.-]*)*)/?")
_MOST_JSON_BYTES = 2**26


class Repository:
    """A model's files, by their names."""

    def file(self, name: str) -> Path:
        """Raises FileNotFoundError if there is none."""
        raise NotImplementedError

    def first_of(self, *names: str) -> Path:
        for name in names[:-1]:
            try:
                return self.file(name)
            except FileNotFoundError:
                continue
        try:
            return self.file(names[-1])
        except FileNotFoundError:
            raise FileNotFoundError(f"Found no {' or '.join(names)} in {self}.") from None

    def checkpoints(self) -> list[Path]:
        """The one file of tensors, or all its shards."""
        path = self.first_of(*(name + end for name in CHECKPOINTS for end in ("", ".index.json")))
        if path.suffix != ".json":
            return [path]
        places = read_json(path).get("weight_map")
        if not isinstance(places, dict) or any(Path(str(n)).name != n for n in places.values()):
            raise ValueError(f"{path} must map each tensor to a file beside it.")
        return [self.file(name) for name in sorted(set(places.values()))]

    def licence(self) -> str:
        """As its model card states it."""
        import yaml
        from huggingface_hub import metadata_load

        try:
            card = metadata_load(self.file("README.md")) or {}
        except OSError, ValueError, yaml.YAMLError:
            card = {}
        return str(card.get("license_name") or card.get("license") or "not stated")


@dataclass(frozen=True)
class Folder(Repository):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def file(self, name: str) -> Path:
        if not (self.path / name).is_file():
            raise FileNotFoundError(f"There is no {name} in {self}.")
        return self.path / name


@dataclass(frozen=True)
class OnHub(Repository):
    """huggingface_hub fetches the files, so its cache, token and offline mode all apply."""

    name: str
    revision: str | None = None
    subfolder: str = ""

    @classmethod
    def at(cls, address: str) -> OnHub:
        if not (parts := _ADDRESS.fullmatch(address.strip())):
            raise ValueError(
                f"A model on the hub is hf://owner/name, then perhaps @revision, not {address!r}."
            )
        return cls(parts[1], parts[2], parts[3].lstrip("/"))

    def __str__(self) -> str:
        return f"{SCHEME}{self.name}/{self.subfolder}".rstrip("/")

    def is_cached(self) -> bool:
        from huggingface_hub import try_to_load_from_cache

        found = (try_to_load_from_cache(self.name, n, revision=self.revision) for n in CHECKPOINTS)
        return any(isinstance(path, str) for path in found)

    def pinned(self) -> OnHub:
        """At the commit that its revision names now, so that all files come from one."""
        snapshot = self.file(CONFIG).parents[len(Path(self.subfolder).parts)]
        return OnHub(self.name, snapshot.name, self.subfolder)

    def file(self, name: str) -> Path:
        from huggingface_hub import errors, hf_hub_download

        try:
            path = hf_hub_download(
                self.name, name, subfolder=self.subfolder, revision=self.revision
            )
        except errors.LocalEntryNotFoundError as error:
            raise FileNotFoundError(
                f"Could not fetch {name} of {self}, and it is not in the hub's cache. The hub is "
                "out of reach or refuses it, or HF_HUB_OFFLINE is set."
            ) from error
        except errors.EntryNotFoundError as error:
            raise FileNotFoundError(f"There is no {name} in {self}.") from error
        except errors.RevisionNotFoundError as error:
            raise OSError(f"{self} has no revision {self.revision!r}.") from error
        except errors.RepositoryNotFoundError as error:
            raise OSError(
                f"The hub has no model {self.name} that you may read. Check its name. If it is "
                "private or gated, ask for access, and run: hf auth login"
            ) from error
        except Exception as error:  # its HTTP client's errors have no stable base class
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise OSError(f"Could not fetch {name} of {self}: {cause}") from error
        return Path(path)


def read_json(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MOST_JSON_BYTES:
            raise ValueError("it is past the limit of 64 MB")
        if not isinstance(content := json.loads(path.read_bytes()), dict):
            raise ValueError("it holds no JSON object")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"Cannot read {path}: {error}.") from None
    return content
