"""Keeps every lane busy: a clip that is finished gives its place to the next.

Clips that have begun wait in a pool. Each round takes the turn that most of them are due for, on as
many as there are lanes. Every round has that same width, so no clip depends on its neighbours.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from sva_jax.engine.machine import Machine
from sva_jax.rewrite.hoisting import hoist
from sva_jax.rewrite.program import Program, record, variables

SEARCHES_A_LANE = 5  # in memory: those in the pool, the one being admitted, and a round's copy

Kept = list[Array]  # what a clip's machine closes over, such as the clean clip's activations


class _Pool(NamedTuple):
    """A row for each place."""

    states: Any
    turns: Array  # that each is due for
    ages: Array  # turns taken


def run_refilled(start: Callable[[Any], Machine], items: Any, lanes: int, count: Any = None) -> Any:
    """`vmap(lambda item: start(item).run())(items)`, on the first `count`. The rest are zeros."""
    length, first = len(jax.tree.leaves(items)[0]), _take(items, 0)
    count = length if count is None else count
    begin, resume, over = _opened(start, first)
    places = min((over + 1) * lanes, -(-length // lanes) * lanes)  # so some turn fills the lanes

    def turn_of(state: Any, kept: Kept) -> Array:
        return resume(state, kept).turn_of(state)

    def take_turn(turn: int, state: Any, kept: Kept) -> Any:
        return resume(state, kept).turns[turn](state)

    def finish(state: Any, kept: Kept) -> Any:
        return resume(state, kept).finish(state)

    def one_round(kept: Kept, pool: _Pool) -> _Pool:
        turn = jnp.bincount(pool.turns, length=over).argmax()
        is_due = pool.turns == turn
        # The youngest go first, so that the long searches end together.
        chosen = jnp.lexsort((pool.ages, ~is_due))[:lanes]
        chosen = jnp.where(is_due[chosen], chosen, chosen[0])

        def on_lanes(function: Callable[[Any, Kept], Any], states: Any) -> Any:
            return jax.vmap(function)(states, _take(kept, chosen))

        turns = [partial(on_lanes, partial(take_turn, one)) for one in range(over)]
        states = lax.switch(turn, turns, _take(pool.states, chosen))
        return _put(pool, chosen, _Pool(states, on_lanes(turn_of, states), pool.ages[chosen] + 1))

    def admit(chunk: Array, so_far: Any) -> Any:
        """Begins the next clips, and works until there is room for more, or else to the end."""
        pool, kept, owners, answers = so_far
        numbers, free = chunk * lanes + jnp.arange(lanes), jnp.argsort(pool.turns < over)[:lanes]
        states, new = jax.vmap(begin)(_take(items, jnp.minimum(numbers, count - 1)))
        turns = jnp.where(numbers < count, jax.vmap(turn_of)(states, new), over)
        entering = _Pool(states, turns, jnp.zeros_like(turns)), new, numbers
        pool, kept, owners = _put((pool, kept, owners), free, entering)

        most_left = jnp.where(numbers[-1] + 1 < count, places - lanes, 0)
        pool = lax.while_loop(
            lambda pool: (pool.turns < over).sum() > most_left, partial(one_round, kept), pool
        )
        finished = jnp.where((pool.turns == over) & (owners < count), owners, length)
        return pool, kept, owners, _put(answers, finished, jax.vmap(finish)(pool.states, kept))

    one = jax.eval_shape(begin, first)
    states, kept = _zeros(one, places)
    pool = _Pool(states, jnp.full(places, over, jnp.int32), jnp.zeros(places, jnp.int32))
    empty = pool, kept, jnp.full(places, length), _zeros(jax.eval_shape(finish, *one), length)
    return lax.fori_loop(0, -(-count // lanes), admit, empty)[-1]


def _opened(
    start: Callable[[Any], Machine], item: Any
) -> tuple[Callable[[Any], tuple[Any, Kept]], Callable[[Any, Kept], Machine], int]:
    """`start` as two halves with only arrays between them, and the machine's number of turns.

    What all clips share, such as the weights, is not among those arrays.
    """

    def with_closures_as_data(item: Any) -> Machine:
        state, *functions = start(item)
        return Machine(state, *jax.tree.map(partial(_as_data, example=state), functions))

    program, structure = record(with_closures_as_data, item)
    program = hoist(program)
    state, *functions = structure.unflatten(program.outputs)
    closures, functions_structure = jax.tree.flatten(functions)
    own = [one for one in dict.fromkeys(variables(closures)) if one not in program.constants]
    outputs, halfway = jax.tree.flatten((state, own))
    first_half = program._replace(outputs=outputs)

    @jax.jit  # traced once, for both the shapes and the loop
    def begin(item: Any) -> tuple[Any, Kept]:
        return jax.tree.unflatten(halfway, first_half.run(jax.tree.leaves(item)))

    def resume(state: Any, kept: Kept) -> Machine:
        values = Program(program.constants, own, [], closures).run(kept)
        return Machine(state, *jax.tree.unflatten(functions_structure, values))

    return begin, resume, len(functions[1])


def _as_data(function: Callable[[Any], Any], example: Any) -> Partial:
    """The function as a pytree, whose leaves are the arrays that it closes over."""
    program, structure = record(function, example)
    return program.as_function(structure)


def _take(rows: Any, places: Any) -> Any:
    return jax.tree.map(itemgetter(places), rows)


def _put(rows: Any, places: Array, new: Any) -> Any:
    return jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), rows, new)


def _zeros(row: Any, count: int) -> Any:
    return jax.tree.map(lambda one: jnp.zeros((count, *one.shape), one.dtype), row)
