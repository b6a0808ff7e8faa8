"""One search that serves several methods and several N."""

from collections.abc import Hashable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from sva_jax.core.problem import Problem
from sva_jax.methods.method import Method, Strategy, search_key
from sva_jax.methods.searches import Choice, Greedy, Random, SingleStepSearch, Uniform


def family(method: Strategy, count: int) -> Hashable:
    """Equal for settings that can share a search and one compiled attack."""
    if not isinstance(method, Method):
        return method, count
    search = method.search
    if isinstance(search, SingleStepSearch):
        return search.score, method.attack
    return ("baseline" if isinstance(search, Uniform | Random) else search), method.attack


def choose_for_all(
    problem: Problem, settings: Sequence[tuple[Method, int]], key: PRNGKeyArray
) -> Choice:
    """The choice for each (method, N) of one family, stacked, with frames padded to one width."""
    first, _ = settings[0]
    if isinstance(first.search, SingleStepSearch):
        scores, usage = first.search.score.run(problem, first.attack, search_key(key))
        choices = [Choice(method.search.pick(scores, n), scores, usage) for method, n in settings]  # type: ignore[attr-defined]
    elif isinstance(first.search, Greedy):
        most = max(count for _, count in settings)
        by_count = first.search.for_each_count(problem, first.attack, most, search_key(key))
        choices = [by_count[count - 1] for _, count in settings]
    else:
        choices = [method.choose(problem, count, key) for method, count in settings]

    width = max(len(choice.frames) for choice in choices)
    padded = [
        Choice(jnp.pad(frames, (0, width - len(frames)), constant_values=-1), scores, usage.total())
        for frames, scores, usage in choices
    ]
    return jax.tree.map(lambda *values: jnp.stack(values), *padded)
