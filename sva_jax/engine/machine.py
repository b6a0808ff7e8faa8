"""One clip's search as a machine that takes turns, so that any loop can run it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from jax import Array, lax
from jax.custom_batching import custom_vmap
from optax.tree_utils import tree_where


class Machine(NamedTuple):
    """`finish(state)`, after `state = turns[turn_of(state)](state)` while there is such a turn."""

    state: Any
    turn_of: Callable[[Any], Array]
    turns: Sequence[Callable[[Any], Any]]
    finish: Callable[[Any], Any]

    def then(self, function: Callable[[Any], Any]) -> Machine:
        return self._replace(finish=lambda state: function(self.finish(state)))

    def run(self) -> Any:
        """Under `vmap`, the clips that are due for a later turn wait for the others."""

        def take_turn(so_far: tuple[Array, Any]) -> tuple[Array, Any]:
            (turn, is_due), state = _earliest(so_far[0]), so_far[1]
            state = tree_where(is_due, lax.switch(turn, self.turns, state), state)
            return self.turn_of(state), state

        # One loop for all turns, because XLA is slow to compile a network within two.
        _, state = lax.while_loop(
            lambda so_far: _earliest(so_far[0])[0] < len(self.turns),
            take_turn,
            (self.turn_of(self.state), self.state),
        )
        return self.finish(state)


@custom_vmap
def _earliest(turn: Array) -> tuple[Array, Array | bool]:
    """One turn for all the clips under a `vmap`, so that a switch on it runs only one branch."""
    return turn, True


@_earliest.def_vmap
def _earliest_of_all(size: int, is_batched: Any, turns: Array) -> Any:
    earliest, _ = _earliest(turns.min())
    return (earliest, turns == earliest), (False, True)
