"""What the public functions return."""

from dataclasses import dataclass
from enum import IntEnum

import jax
from jax import Array
from jaxtyping import Bool, Float, Int, Shaped


class Status(IntEnum):
    """Whether a clip's result can be trusted. A clip that survives is robust only if `OK`.

    Where several apply, the highest is given.
    """

    OK = 0
    ZERO_GRADIENT = 1
    NON_FINITE = 2
    INVALID_INPUT = 3

    @property
    def message(self) -> str:
        return {
            Status.OK: "All is well.",
            Status.ZERO_GRADIENT: (
                "The gradient is zero everywhere, so the attack was blind. Look for rounding or "
                "stop_gradient in the model, or a saturated loss."
            ),
            Status.NON_FINITE: (
                "The model gave NaN or infinity. Such logits are never a success, and such "
                "gradient entries counted as zero. Look for an overflow, or for a square root, "
                "logarithm or division at zero."
            ),
            Status.INVALID_INPUT: (
                "The pixels, label, target or eps are out of range, or the model returns "
                "probabilities, so the clip is unchanged. Call outside jit to see which."
            ),
        }[self]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Selection:
    """The frames that a search chose, batch first.

    Attributes:
        frames: The chosen frames in the order picked, padded with -1 where counts differ.
        mask: The same frames as a mask.
        scores: The clean clip's scores, or zeros if the method does not score.
        status: A `Status`.
        forward_passes: Passes without a gradient, apart from the verdicts on whole clips.
        gradient_passes: Passes forward and back.
    """

    frames: Int[Array, "B N"]
    mask: Bool[Array, "B T"]
    scores: Float[Array, "B T"]
    status: Int[Array, " B"]
    forward_passes: Int[Array, " B"]
    gradient_passes: Int[Array, " B"]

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
        success: Whether its prediction differs from the label, or equals the target.
    """

    adversarial: Shaped[Array, "B T H W C"]
    clean_logits: Float[Array, "B K"]
    logits: Float[Array, "B K"]
    success: Bool[Array, " B"]
