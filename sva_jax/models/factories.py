"""Models by name, as commands and configs give them: ours, or a user's package.module:factory."""

import dataclasses
import inspect
import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax

from sva_jax.engine.checks import how_to_wrap
from sva_jax.engine.classifier import Classifier
from sva_jax.models.loading import load_model, takes_any_classes, with_any_classes
from sva_jax.models.weights.hub import SCHEME
from sva_jax.models.zoo import AUTHORS

# From a model's class names to new ones. It gets None from a model that takes any list.
NameClasses = Callable[[Sequence[str] | None], Sequence[str]]


def open_model(
    name: str | None, weights: str | None, name_classes: NameClasses | None = None, **options: Any
) -> Classifier:
    """`load_model`, or else `factory()`, which gets any weights as its argument."""
    if name and name.startswith(SCHEME) and weights is None:
        name, weights = None, name
    if name is None or ":" not in name:
        return _renamed(load_model(name, weights, **options), name_classes)
    factory, arguments = _find(name), [] if weights is None else [weights]
    try:
        inspect.signature(factory).bind(*arguments)
    except TypeError as error:
        raise ValueError(f"{name} gets the weights only if you give some: {error}.") from None
    return adapt(name, factory(*arguments), name_classes, **options)


def adapt(
    name: str,
    model: Any,
    name_classes: NameClasses | None = None,
    *,
    dtype: str = "float32",
    protocol: str = "publisher",
) -> Classifier:
    """A user's model, with those of `load_model`'s options that can apply to it from outside."""
    if not isinstance(model, Classifier):
        raise ValueError(
            f"{name} must give a sva_jax.Classifier, not {type(model).__name__}. "
            f"{how_to_wrap(model)}."
        )
    spec = AUTHORS.spec if protocol == "authors" else model.spec
    if spec is None or (model.class_names is None and name_classes is None):
        raise ValueError(f"To read videos, the model {name!r} needs spec and class_names.")
    return _renamed(dataclasses.replace(model, spec=spec), name_classes)


def _renamed(model: Classifier, name_classes: NameClasses | None) -> Classifier:
    if name_classes is None:
        return model
    if takes_any_classes(model):
        return with_any_classes(model, name_classes(None))
    assert model.spec is not None
    clips = jax.ShapeDtypeStruct((1, *model.spec.shape), "uint8")
    unnamed = dataclasses.replace(model, class_names=None)
    count = jax.eval_shape(Classifier.__call__, unnamed, clips, jax.random.key(0)).shape[1]
    own = model.class_names or ()
    names = name_classes(own if len(own) == count else [*map(str, range(count))])
    return dataclasses.replace(model, class_names=tuple(names))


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
