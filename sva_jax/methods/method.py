"""A method: a search joined to an attack."""

from abc import abstractmethod
from dataclasses import dataclass

import jax
from jaxtyping import PRNGKeyArray

from sva_jax.core.parts import Part
from sva_jax.core.problem import Problem
from sva_jax.core.shapes import Pixels
from sva_jax.methods.attacks import Attack
from sva_jax.methods.searches import Choice, Search


class Strategy(Part):
    """Anything that chooses frames and attacks them."""

    @abstractmethod
    def __call__(self, problem: Problem, count: int, key: PRNGKeyArray) -> tuple[Choice, Pixels]:
        """The frames, with all that was spent, and their pixels, which the caller finishes."""

    def choose(self, problem: Problem, count: int, key: PRNGKeyArray) -> Choice:
        """The frames alone."""
        return self(problem, count, key)[0]

    def without_early_stop(self) -> Strategy:
        """The same without any early stop, for measures that a barely fooled clip understates."""
        return self

    def by_queries(self) -> Strategy | None:
        """What does the same job without a gradient. A method that has one escalates."""
        return None


@dataclass(frozen=True)
class Method(Strategy):
    """A search, then a fresh attack on its frames from the clean clip."""

    search: Search
    attack: Attack

    def __post_init__(self) -> None:
        self.require("search", Search)
        self.require("attack", Attack)

    def __call__(self, problem: Problem, count: int, key: PRNGKeyArray) -> tuple[Choice, Pixels]:
        choice = self.choose(problem, count, key)
        pixels, usage = self.attack.run(problem.region(choice.frames), attack_key(key))
        return choice._replace(usage=choice.usage + usage), pixels

    def choose(self, problem: Problem, count: int, key: PRNGKeyArray) -> Choice:
        return self.search(problem, self.attack, count, search_key(key))


# The stage functions derive the same keys, so that they compose to the whole method.
def search_key(key: PRNGKeyArray) -> PRNGKeyArray:
    return jax.random.fold_in(key, 0)


def attack_key(key: PRNGKeyArray) -> PRNGKeyArray:
    return jax.random.fold_in(key, 1)
