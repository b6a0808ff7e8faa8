"""A method that may stop early: a state that moves on by one pass a step."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

from jax import Array
from jaxtyping import PRNGKeyArray

from sva_jax.core.goal import NO_RIVAL
from sva_jax.core.problem import Pass, Problem
from sva_jax.core.shapes import Frames, Pixels
from sva_jax.core.verdict import Verdict
from sva_jax.methods.method import Strategy
from sva_jax.methods.searches import Choice


class Query(NamedTuple):
    """Where a pass is wanted: the clip with these pixels in these frames."""

    frames: Frames
    pixels: Pixels
    rival: Array | int = NO_RIVAL  # the one wrong class that the loss should heed


class Stepper[State](Strategy):  # the state is any pytree of arrays
    """A strategy whose loop the engine runs. The engine also takes and counts its passes:

        state = init()
        do:
            while not done(state):
                state = step(state, the pass at ask(state))
            state, goes_on = resume(state, the judge's verdict on finish(state))
        while goes_on

    The result is the last answer that fooled the judge or, failing that, the last answer.
    """

    needs_gradient: ClassVar[bool] = True  # if not, a pass goes forward only, and has none
    accepts_sketch: ClassVar[bool] = False  # whether its passes may be approximate

    @abstractmethod
    def init(self, problem: Problem, count: int, key: PRNGKeyArray) -> State: ...

    @abstractmethod
    def ask(self, problem: Problem, state: State) -> Query: ...

    @abstractmethod
    def step(self, problem: Problem, state: State, here: Pass) -> State:
        """The next state, given the pass that was asked for."""

    @abstractmethod
    def done(self, problem: Problem, state: State) -> Array:
        """Whether it has an answer for the judge: one that seems to fool, or its last."""

    @abstractmethod
    def finish(self, problem: Problem, state: State) -> tuple[Choice, Pixels]:
        """That answer. The engine projects and rounds its pixels."""

    @abstractmethod
    def resume(self, problem: Problem, state: State, verdict: Verdict) -> tuple[State, Array]:
        """The state once the judge has spoken, and whether the search goes on."""

    def widen(self, problem: Problem, count: int, state: State) -> State | None:
        """For a method that begins on fewer frames, where passes are cheaper.

        It is called when the first state is done, and gives one with room for `count` frames.
        """
        return None

    def __call__(self, problem: Problem, count: int, key: PRNGKeyArray) -> tuple[Choice, Pixels]:
        return problem.run_steps(problem, self, count, key)
