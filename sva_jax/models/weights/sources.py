"""From a variant's name or a path to weights. Whatever needs converting is converted once."""

import contextlib
import hashlib
from pathlib import Path

from sva_jax import __version__
from sva_jax.files import PathLike, cache_folder, local_path
from sva_jax.models.weights import hub, tensor_bundle
from sva_jax.models.weights.conversion import convert, fit, random_weights
from sva_jax.models.weights.download import Download
from sva_jax.models.weights.files import find_checkpoint, first_bytes, read_foreign
from sva_jax.models.weights.hub import OnHub, Repository
from sva_jax.models.weights.stored import Weights, is_safetensors, read_safetensors, save_weights
from sva_jax.models.zoo import DEFAULT_MODEL, ZOO, architectures_of, model_name


def load_weights(name: str | None, source: PathLike | None) -> Weights | Repository:
    """Without a name, the files give their own, and those that cannot are the default model's.

    A model in transformers' layout that has no port is returned as its files.
    """
    architectures = architectures_of(name or DEFAULT_MODEL)
    variants = {variant: key for key in architectures for variant in ZOO[key].variants}
    source = next(iter(variants)) if source is None else source
    if source == "random":
        return random_weights(architectures[0])
    if isinstance(source, str) and source in variants:
        architecture = variants[source]
        files = ZOO[architecture].variants[source].files
        if isinstance(files, OnHub):
            kept = _converted_file([architecture], source)
            return _from_cache(kept) or _from_repository(files, architectures, kept)
        if not isinstance(files, Path):
            return _from_publisher(architecture, source, files)
        source = files
    expected = architectures if name else None
    is_transformer = bool(ZOO[architectures[0]].module().sizes)
    # A convolutional network's folder may hold a config.json of its own.
    may_be_theirs = is_transformer or not name or str(source).startswith(hub.SCHEME)
    if may_be_theirs and (repository := repository_at(source)):
        return _from_repository(repository, expected)
    path = find_checkpoint(Path(source).expanduser(), variants)
    content = read_safetensors(path) if is_safetensors(first_bytes(path)) else None
    if not isinstance(content, Weights):
        is_named_so = may_be_theirs and path.name in hub.CHECKPOINTS
        if is_named_so and (repository := repository_at(path.parent)):
            return _from_repository(repository, expected)
        if is_transformer:
            raise ValueError(f"{name} needs the whole folder that save_pretrained writes: {path}")
        if content is None:
            return _from_foreign(architectures, path)
        return convert(architectures, path, content)
    if name and content.architecture not in architectures:
        raise ValueError(f"{path} holds weights for {content.architecture}, not {name}.")
    return fit(content, path)


def repository_at(source: PathLike) -> Repository | None:
    """None unless this is a model in transformers' layout. Only hf:// reaches the network."""
    if isinstance(source, str) and source.strip().startswith(hub.SCHEME):
        return OnHub.at(source).pinned()
    config = local_path(source).expanduser() / hub.CONFIG
    is_theirs = config.is_file() and b'"model_type"' in config.read_bytes()
    return hub.Folder(config.parent) if is_theirs else None


def is_at_hand(architecture: str, variant: str) -> bool:
    """Whether a published variant loads without a download."""
    files = ZOO[architecture].variants[variant].files
    if isinstance(files, Path) or _converted_file([architecture], variant).is_file():
        return True
    if isinstance(files, OnHub):
        return files.is_cached()
    return all(file.path_in(_download_folder(architecture, variant)).is_file() for file in files)


def _download_folder(architecture: str, variant: str) -> Path:
    return cache_folder() / "downloads" / f"{model_name(architecture)}-{variant}"


def _converted_file(architectures: list[str], label: str) -> Path:
    """Named by the release and the port too, so that a fix to either reaches the weights."""
    ports = [(ZOO[key].preprocessing, ZOO[key].layouts, ZOO[key].variants) for key in architectures]
    port = hashlib.sha256(repr((__version__, ports)).encode()).hexdigest()[:8]
    return cache_folder() / "weights" / f"{model_name(architectures[0])}-{label}.{port}.safetensors"


def _from_publisher(architecture: str, variant: str, files: tuple[Download, ...]) -> Weights:
    import filelock

    kept, downloads = (
        _converted_file([architecture], variant),
        _download_folder(architecture, variant),
    )
    if weights := _from_cache(kept):
        return weights
    downloads.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(downloads / ".lock"):
        if weights := _from_cache(kept):  # another process was quicker
            return weights
        paths = [file.fetch(downloads) for file in files]
        try:
            weights = convert([architecture], paths[0], read_foreign(paths[0]))
        except ValueError:  # as for an error page in place of a file that has no hash
            paths[0].unlink()
            raise
        _keep(kept, weights)
    return weights


def _from_repository(
    repository: Repository, expected: list[str] | None, kept: Path | None = None
) -> Weights | Repository:
    from sva_jax.models.weights import hub_configs, pretrained

    kind = hub_configs.model_type(repository)
    if expected and kind not in expected:
        raise ValueError(f"{repository} holds weights for {kind}, not {expected[0]}.")
    if (sizes := hub_configs.port_sizes(repository)) is None:
        return repository
    described, checkpoints = pretrained.describe(repository, sizes), repository.checkpoints()
    if not (kept or described.tokenizer):  # without names to embed, a copy would save no time
        return pretrained.convert_pretrained(described, checkpoints)
    kept = kept or _converted_file([kind], _digest(checkpoints, repr(described)))
    if not (weights := _from_cache(kept)):
        weights = pretrained.convert_pretrained(described, checkpoints)
        _keep(kept, weights)
    return weights


def _digest(files: list[Path], start: str = "") -> str:
    digest = hashlib.sha256(start.encode())
    for path in files:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:32]


def _from_foreign(architectures: list[str], path: Path) -> Weights:
    files = [path, tensor_bundle.data_file(path)] if path.suffix == ".index" else [path]
    kept = _converted_file(architectures, _digest(files))
    if not (weights := _from_cache(kept)):
        weights = convert(architectures, path, read_foreign(path))
        _keep(kept, weights)
    return weights


def _keep(path: Path, weights: Weights) -> None:
    with contextlib.suppress(OSError):  # a read-only cache only costs time
        save_weights(path, weights)
        for other in set(path.parent.glob(f"{path.name.partition('.')[0]}.*.safetensors")) - {path}:
            other.unlink()


def _from_cache(path: Path) -> Weights | None:
    with contextlib.suppress(OSError, ValueError):  # a damaged copy is made again
        if isinstance(content := read_safetensors(path), Weights):
            return fit(content, path)
    return None
