"""Names for the arrays and functions that pass between a model and the methods, for one clip."""

from collections.abc import Callable

from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

Clip = Float[Array, "T H W C"]
Logits = Float[Array, " K"]
Frames = Int[Array, " N"]  # distinct frame numbers; -1 marks an empty place
Pixels = Float[Array, "N H W C"]  # the contents of those frames

Forward = Callable[[Clip, PRNGKeyArray], Logits]
# Given a clip: a function from some frames and their new pixels to the edited clip's logits.
Editor = Callable[[Clip], Callable[[Frames, Pixels], Logits]]
