"""One search that serves several methods and several N."""

from collections.abc import Hashable, Sequence
from operator import itemgetter

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PRNGKeyArray

from sva_jax.core.problem import Problem
from sva_jax.core.usage import Usage
from sva_jax.methods.attacks import Attack
from sva_jax.methods.method import Method, Strategy, search_key
from sva_jax.methods.searches import Choice, Greedy, Random, Rounds, SingleStepSearch, Uniform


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
        counts = [count for _, count in settings]
        choices = _greedy_choices(first.search, problem, first.attack, counts, search_key(key))
    else:
        choices = [method.choose(problem, count, key) for method, count in settings]

    width = max(len(choice.frames) for choice in choices)
    padded = [
        Choice(jnp.pad(frames, (0, width - len(frames)), constant_values=-1), scores, usage.total())
        for frames, scores, usage in choices
    ]
    return jax.tree.map(lambda *values: jnp.stack(values), *padded)


def _greedy_choices(
    search: Greedy, problem: Problem, attack: Attack, counts: Sequence[int], key: PRNGKeyArray
) -> list[Choice]:
    """A round does not depend on N, so the first n rounds are the search for n frames."""

    def add_frame(so_far: Rounds, index: Array) -> tuple[Rounds, Usage]:
        rounds = search.add_frame(problem, attack, key, index, so_far)
        return rounds, rounds.usage

    end, usages = lax.scan(add_frame, Rounds.none(problem, max(counts)), jnp.arange(max(counts)))
    return [
        Choice(end.frames[:count], end.clean_scores, jax.tree.map(itemgetter(count - 1), usages))
        for count in counts
    ]
