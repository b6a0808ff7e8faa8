"""The base of defences that a config can name."""

from abc import abstractmethod
from typing import ClassVar

from jaxtyping import PRNGKeyArray

from sva_jax.core.parts import Part
from sva_jax.core.shapes import Clip


class Defence(Part):
    """A defence that compares, prints and can be named in a config.

    One without a gradient may define `smooth`, a method like `__call__` whose gradient stands in.
    """

    random: ClassVar[bool] = False

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("sva_jax.")

    @abstractmethod
    def __call__(self, clip: Clip, *key: PRNGKeyArray) -> Clip: ...
