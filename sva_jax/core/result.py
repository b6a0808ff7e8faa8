"""What the public functions return."""

from dataclasses import dataclass
from enum import IntEnum

import jax
from jax import Array
from jaxtyping import Bool, Float, Int, Shaped


class Status(IntEnum):
    """Whether a clip's result can be trusted. A clip that survives is robust only if `OK`."""

    OK = 0
    ZERO_GRADIENT = 1
    NON_FINITE = 2
    INVALID_INPUT = 3
    HIDDEN_GRADIENT = 4
    UNDECIDED = 5

    @property
    def message(self) -> str:
        return {
            Status.OK: "All is well.",
            Status.ZERO_GRADIENT: (
                "The gradient is zero everywhere, or no query moved the logits, so the attack was "
                "blind. Look for rounding or detach() in the model, or a saturated output."
            ),
            Status.NON_FINITE: (
                "The model gave NaN or infinity. Such logits are never a success, and such "
                "gradient entries counted as zero. Look for an overflow, or for a square root, "
                "logarithm or division at zero."
            ),
            Status.INVALID_INPUT: (
                "The pixels, label, target or eps are out of range, so the clip is unchanged. "
                "Call outside jit to see which."
            ),
            Status.HIDDEN_GRADIENT: (
                "The model has no gradient, or one that does not predict what a step gains, so "
                "surviving proves nothing. Use the method auto, give it more queries, or give the "
                "part that hides the gradient a smooth one."
            ),
            Status.UNDECIDED: (
                "This random model is wrong on about half its draws, or was mostly wrong before "
                "anything changed, so the clip is neither fooled nor robust."
            ),
        }[self]


class Route(IntEnum):
    """How the attack reached a clip's result. docs/hidden-gradients.md explains each."""

    GRADIENT = 0  # the model's own
    TWIN = 1  # that of a copy which passes it through whatever hides it
    UNAWARE = 2  # that of the model without its defence
    QUERIES = 3  # none


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Selection:
    """The frames that a search chose, batch first.

    Attributes:
        frames: The chosen frames in the order picked, padded with -1 where counts differ.
        mask: The same frames as a mask.
        scores: The clean clip's scores, or zeros if the method does not score.
        status: A `Status`.
        route: A `Route`.
        forward_passes: Passes without a gradient, apart from the verdicts on whole clips.
        gradient_passes: Passes forward and back.
        queries: Those of the forward passes that a search without gradients spent.
    """

    frames: Int[Array, "B N"]
    mask: Bool[Array, "B T"]
    scores: Float[Array, "B T"]
    status: Int[Array, " B"]
    route: Int[Array, " B"]
    forward_passes: Int[Array, " B"]
    gradient_passes: Int[Array, " B"]
    queries: Int[Array, " B"]

    @property
    def num_frames(self) -> Int[Array, " B"]:
        """How many frames each clip has chosen."""
        return self.mask.sum(axis=-1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Result(Selection):
    """A `Selection`, with the outcome of attacking it.

    Attributes:
        adversarial: The attacked clips, in the input's dtype.
        clean_logits: The logits of the input.
        logits: The logits of `adversarial`, as it is returned.
        success: Whether the label is outside its `top_k` classes, or the target inside.
    """

    adversarial: Shaped[Array, "B T H W C"]
    clean_logits: Float[Array, "B K"]
    logits: Float[Array, "B K"]
    success: Bool[Array, " B"]
