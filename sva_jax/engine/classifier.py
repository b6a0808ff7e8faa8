"""The model under attack. Called, it is the judge: the model as it is deployed."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray

from sva_jax import rewrite
from sva_jax.core.classes import as_class_names
from sva_jax.core.pixels import as_clips, at_least_float32, to_unit_range
from sva_jax.core.shapes import Clip, Logits
from sva_jax.core.spec import ClipSpec
from sva_jax.engine.chunks import choose_chunks, map_in_chunks
from sva_jax.engine.sharding import Spread, on_each_device, spread_of

ApplyFn = Callable[..., Array]
Answer = TypeVar("Answer")


class Host(Protocol):
    """Runs a model whose weights and code are outside JAX."""

    def digest(self) -> str:
        """Identifies the weights."""

    def wait(self, compute: Callable[[], Answer]) -> Answer:
        """`compute()` once it is ready. An exception in the model is raised as itself."""


class Traits(NamedTuple):
    """What an `apply_fn` may say of itself, in an attribute `traits`."""

    twin: ApplyFn | None = None  # what attacks climb in its place, such as a bfloat16 copy
    plain: bool = False  # whether to run it as written, without the passes
    gives_logits: bool = False  # whether there is no need to run it to rule out a softmax
    keeps_clips_apart: bool = False  # whether a batch may be judged in chunks
    host: Host | None = None

    @classmethod
    def of(cls, apply_fn: ApplyFn) -> "Traits":
        traits = getattr(apply_fn, "traits", None)
        return traits if isinstance(traits, Traits) else Traits()

    def run(self, compute: Callable[[], Answer]) -> Answer:
        """`compute()`, which starts a compiled program that holds the model."""
        return self.host.wait(compute) if self.host else compute()

    def behind(self, put_behind: Callable[[ApplyFn], ApplyFn]) -> "Traits":
        """The traits of `put_behind(apply_fn)`, which has a function of the clips before it."""
        return self._replace(twin=self.twin and put_behind(self.twin))


_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Classifier:
    """Any JAX video model, as a pytree whose leaves are its weights.

    Attributes:
        apply_fn: `apply_fn(params, clips)` maps float clips (B, T, H, W, C) in [0, 1] to logits
            (B, K). Normalisation belongs inside it, and softmax does not. It need not have a
            gradient.
        params: The weights: any pytree of arrays.
        spec: How videos become this model's clips.
        class_names: One for each logit.
        random: Whether the model is random. If so it is called as `apply_fn(params, clips, key)`.
    """

    apply_fn: ApplyFn = field(metadata=_STATIC)
    params: Any = field(repr=False)
    _: KW_ONLY
    spec: ClipSpec | None = field(metadata=_STATIC, default=None)
    class_names: tuple[str, ...] | None = field(metadata=_STATIC, default=None, repr=False)
    random: bool = field(metadata=_STATIC, default=False)

    def __post_init__(self) -> None:
        if self.class_names is not None:
            object.__setattr__(self, "class_names", as_class_names(self.class_names))

    def __call__(self, clips: ArrayLike, key: PRNGKeyArray | None = None) -> Float[Array, "B K"]:
        """The judge: the logits of uint8 or float clips, at full precision on every device."""
        if self.random and key is None:
            raise ValueError("This model is random, so it needs a key.")
        clips, key = as_clips(clips), key if self.random else None
        return self.traits.run(partial(_judge, self, clips, key, spread_of(clips)))

    @property
    def traits(self) -> Traits:
        return Traits.of(self.apply_fn)

    def forward(self, clip: Clip, key: PRNGKeyArray | None = None) -> Logits:
        """One float clip's logits, from `apply_fn` as it is written."""
        return self._apply(clip[None], key)[0]

    def _apply(self, clips: Array, key: PRNGKeyArray | None) -> Array:
        logits = self.apply_fn(self.params, clips, *([key] if self.random else []))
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
        apply = model._apply if model.traits.plain else rewrite.fast(model._apply)

        def on_batch(clips: Array) -> Array:
            with jax.default_matmul_precision("highest"):
                return apply(to_unit_range(clips), key)

        if len(clips) == 1 or not model.traits.keeps_clips_apart:
            return on_batch(clips)
        # Faster than one large batch, because the chunks reuse one piece of memory.
        at_once = choose_chunks(clips.shape, None).clips
        return map_in_chunks(lambda clip: on_batch(clip[None])[0], clips, at_once)

    return on_each_device(logits, spread, (model, key), clips)
