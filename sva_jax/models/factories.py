"""Models by name, as commands and configs give them: ours, or a user's package.module:factory."""

import dataclasses
import inspect
import pkgutil
import sys
from collections.abc import Sequence
from typing import Any

from sva_jax.engine.classifier import Classifier
from sva_jax.models.loading import load_model
from sva_jax.models.zoo import AUTHORS


def open_model(name: str | None, weights: str | None, **options: Any) -> Classifier:
    """`load_model`, or else `factory()`, which gets any weights as its argument."""
    if name is None or ":" not in name:
        return load_model(name, weights, **options)
    factory, arguments = _find(name), [] if weights is None else [weights]
    try:
        inspect.signature(factory).bind(*arguments)
    except TypeError as error:
        raise ValueError(f"{name} gets the weights only if you give some: {error}.") from None
    return adapt(name, factory(*arguments), **options)


def adapt(
    name: str,
    model: Any,
    *,
    class_names: Sequence[str] | None = None,
    dtype: str = "float32",
    protocol: str = "publisher",
) -> Classifier:
    """A user's model, with those of `load_model`'s options that can apply to it from outside."""
    if not isinstance(model, Classifier):
        raise ValueError(f"{name} must give a sva_jax.Classifier, not {type(model).__name__}.")
    spec = AUTHORS.spec if protocol == "authors" else model.spec
    names = tuple(class_names) if class_names else model.class_names
    if spec is None or names is None:
        raise ValueError(f"To read videos, the model {name!r} needs spec and class_names.")
    return dataclasses.replace(model, spec=spec, class_names=names)


def _find(reference: str) -> Any:
    sys.path.insert(0, "")  # the current folder, as `python -m` has it
    try:
        factory = pkgutil.resolve_name(reference)
    except (ImportError, AttributeError, ValueError) as error:
        raise ImportError(f"Cannot find the model {reference}: {error}.") from error
    finally:
        sys.path.remove("")
    if isinstance(factory, Classifier) or not callable(factory):
        raise ValueError(f"{reference} must be a function that returns a sva_jax.Classifier.")
    return factory
