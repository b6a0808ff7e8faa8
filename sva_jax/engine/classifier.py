"""The model under attack."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray

from sva_jax.core.classes import as_class_names
from sva_jax.core.pixels import as_clips, at_least_float32, to_unit_range
from sva_jax.core.shapes import Clip, Editor, Forward, Logits
from sva_jax.core.spec import ClipSpec
from sva_jax.engine.chunks import choose_chunks, map_in_chunks
from sva_jax.engine.sharding import Spread, on_each_device, spread_of

ApplyFn = Callable[..., Array]


class Traits(NamedTuple):
    """What an `apply_fn` may say of itself, in an attribute `traits`."""

    twin: ApplyFn | None = None  # what attacks climb in its place, such as a bfloat16 copy
    plain: bool = False  # whether to run it as written, without the passes
    gives_logits: bool = False  # whether there is no need to run it to rule out a softmax
    keeps_clips_apart: bool = False  # whether a batch may be judged in chunks


class Accelerated(ABC):
    """An `apply_fn` that knows shortcuts. A function that wraps it is a plain one again."""

    gives_logits: bool = False  # true if there is no need to run it to rule out a softmax

    @abstractmethod
    def __call__(self, params: Any, clips: Array) -> Array: ...

    @property
    def in_float32(self) -> "Accelerated":
        """The same model without reduced precision, for verdicts."""
        return self

    @abstractmethod
    def prepare(self, params: Any, like: Clip) -> Forward:
        """Does now whatever depends on the weights alone, for clips shaped as `like`."""

    def prepare_edits(self, params: Any, like: Clip, count: int) -> Editor | None:
        """A cheap way to evaluate changes to `count` frames, if there is one."""
        return None


_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Classifier:
    """Any JAX video model, as a pytree whose leaves are its weights.

    Attributes:
        apply_fn: `apply_fn(params, clips)` maps float clips (B, T, H, W, C) in [0, 1] to logits
            (B, K). Normalisation belongs inside it, and softmax does not.
        params: The weights: any pytree of arrays.
        spec: How videos become this model's clips.
        class_names: One for each logit.
        random: Whether the model is random. If so it is called as `apply_fn(params, clips, key)`.
    """

    apply_fn: Callable[..., Array] = field(metadata=_STATIC)
    params: Any = field(repr=False)
    _: KW_ONLY
    spec: ClipSpec | None = field(metadata=_STATIC, default=None)
    class_names: tuple[str, ...] | None = field(metadata=_STATIC, default=None, repr=False)
    random: bool = field(metadata=_STATIC, default=False)

    def __post_init__(self) -> None:
        if self.class_names is not None:
            object.__setattr__(self, "class_names", as_class_names(self.class_names))

    def __call__(self, clips: ArrayLike, key: PRNGKeyArray | None = None) -> Float[Array, "B K"]:
        """The logits of uint8 or float clips, at full float32 precision on every device."""
        if self.random and key is None:
            raise ValueError("This model is random, so it needs a key.")
        clips = as_clips(clips)
        return _judge(self, clips, key if self.random else None, spread_of(clips))

    @property
    def exact_apply_fn(self) -> Callable[..., Array]:
        return self.apply_fn.in_float32 if isinstance(self.apply_fn, Accelerated) else self.apply_fn

    def forward(self, clip: Clip, key: PRNGKeyArray) -> Logits:
        """One float clip's logits, at the precision that attacks use."""
        return self._apply(self.apply_fn, clip[None], key)[0]

    def prepare(self, like: Clip) -> Forward:
        """`forward`, made cheaper for many calls at the cost of one. Call it outside loops."""
        if isinstance(self.apply_fn, Accelerated):
            return self.apply_fn.prepare(self.params, like)
        return self.forward

    def prepare_edits(self, like: Clip, count: int) -> Editor | None:
        """As `Accelerated.prepare_edits`. Call this outside loops."""
        if isinstance(self.apply_fn, Accelerated):
            return self.apply_fn.prepare_edits(self.params, like, count)
        return None

    def _apply(self, apply_fn: Callable[..., Array], clips: Array, key: Array | None) -> Array:
        logits = apply_fn(self.params, clips, *([key] if self.random else []))
        shape = getattr(logits, "shape", type(logits).__name__)
        if not isinstance(shape, tuple) or len(shape) != 2 or shape[0] != len(clips):
            raise ValueError(
                f"The model must return logits of shape ({len(clips)}, K), not {shape}."
            )
        if self.class_names is not None and len(self.class_names) != shape[1]:
            raise ValueError(
                f"The model gives {shape[1]} logits, but has {len(self.class_names)} class_names. "
                "Give one name for each logit."
            )
        return at_least_float32(logits)


@partial(jax.jit, static_argnames="spread")
def _judge(model: Classifier, clips: Array, key: Array | None, spread: Spread | None) -> Array:
    def logits(shared: tuple[Classifier, Array | None], clips: Array) -> Array:
        model, key = shared

        def on_batch(clips: Array) -> Array:
            with jax.default_matmul_precision("highest"):
                return model._apply(model.exact_apply_fn, to_unit_range(clips), key)

        at_once = choose_chunks(clips.shape, None).clips
        if len(clips) <= at_once or not isinstance(model.apply_fn, Accelerated):
            return on_batch(clips)
        # Our networks keep clips apart, and run faster where chunks reuse one piece of memory.
        return map_in_chunks(lambda clip: on_batch(clip[None])[0], clips, at_once)

    return on_each_device(logits, spread, (model, key), clips)
