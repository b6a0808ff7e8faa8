"""The model under attack. Called, it is the judge: the model as it is deployed."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray

from sva_jax import rewrite
from sva_jax.core.classes import as_class_names
from sva_jax.core.goal import Goal
from sva_jax.core.pixels import as_clips, at_least_float32, to_unit_range
from sva_jax.core.shapes import Clip, Logits
from sva_jax.core.spec import ClipSpec
from sva_jax.engine.chunks import choose_chunks, map_in_chunks
from sva_jax.engine.draws import mean_of, vote
from sva_jax.engine.memory import forward_bytes
from sva_jax.engine.sharding import Spread, on_each_device, spread_of

ApplyFn = Callable[..., Array]


class Host(Protocol):
    """Runs a model whose weights and code are outside JAX."""

    def digest(self) -> str:
        """Identifies the weights."""

    def wait[Answer](self, compute: Callable[[], Answer]) -> Answer:
        """`compute()` once it is ready. An exception in the model is raised as itself."""


class Traits(NamedTuple):
    """What an `apply_fn` may say of itself, in an attribute `traits`."""

    twin: ApplyFn | None = None  # what attacks climb in its place, such as a bfloat16 copy
    plain: bool = False  # whether to run it as written, without the passes
    is_vetted: bool = False  # whether it is known to hide no gradient, and so goes unchecked
    is_bridged: bool = False  # whether a defence in it has been given a gradient not its own
    smooth: ApplyFn | None = None  # what the gradient check sees in its place
    sketch: ApplyFn | None = None  # a copy with `rewrite.hints`, for approximate steps
    samples: int = 4  # how many draws of a random model each step of an attack averages
    keeps_clips_apart: bool = False  # whether a batch may be judged in chunks
    host: Host | None = None

    @classmethod
    def of(cls, apply_fn: ApplyFn) -> Traits:
        traits = getattr(apply_fn, "traits", None)
        return traits if isinstance(traits, Traits) else Traits()

    def run[Answer](self, compute: Callable[[], Answer]) -> Answer:
        """`compute()`, which starts a compiled program that holds the model."""
        return self.host.wait(compute) if self.host else compute()

    def behind(self, put_behind: Callable[[ApplyFn], ApplyFn]) -> Traits:
        """The traits of `put_behind(apply_fn)`, which has a function of the clips before it."""
        stand_ins = self.twin, self.smooth, self.sketch
        twin, smooth, sketch = (one and put_behind(one) for one in stand_ins)
        return self._replace(twin=twin, smooth=smooth, sketch=sketch)


_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Classifier:
    """Any JAX video model, as a pytree whose leaves are its weights.

    Attributes:
        apply_fn: `apply_fn(params, clips)` maps float clips (B, T, H, W, C) in [0, 1] to logits
            (B, K). Normalisation belongs inside it. It need not have a gradient.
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
        """The logits of uint8 or float clips, at full precision. A random model draws once."""
        if self.random and key is None:
            raise ValueError("This model is random, so it needs a key.")
        clips, key = as_clips(clips), key if self.random else None
        return self.traits.run(partial(_judge, self, clips, key, spread_of(clips)))

    def judge(
        self,
        clips: ArrayLike,
        key: PRNGKeyArray | None = None,
        labels: ArrayLike | None = None,
        targets: ArrayLike | None = None,
        top_k: int = 1,
    ) -> Float[Array, "B K"]:
        """The logits that verdicts rest on. They are `self(clips)`, unless the model is random.

        Then they are the mean of many draws or, given labels, the median draw of a vote on whether
        each clip is fooled.
        """
        if not self.random or key is None:
            return self(clips, key)
        classes = (None if x is None else jnp.asarray(x) for x in (labels, targets))
        return self.traits.run(
            partial(_judge_by_draws, self, as_clips(clips), key, *classes, top_k)
        )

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
        at_once = _judged_at_once(model, clips, key)
        return map_in_chunks(lambda clip: on_batch(clip[None])[0], clips, at_once)

    return on_each_device(logits, spread, (model, key), clips)


@partial(jax.jit, static_argnames="top_k")
def _judge_by_draws(
    model: Classifier,
    clips: Array,
    key: Array,
    labels: Array | None,
    targets: Array | None,
    top_k: int,
) -> Array:
    def logits(inputs: tuple[Array, Any, Any]) -> Logits:
        clip, label, target = inputs

        def draw(key: PRNGKeyArray) -> Logits:
            return model(clip[None], key)[0]

        if label is None:
            return mean_of(draw, key)
        return vote(draw, Goal(label, target, top_k=top_k), key).logits

    return map_in_chunks(logits, (clips, labels, targets), _judged_at_once(model, clips, key))


def _judged_at_once(model: Classifier, clips: Array, key: Array | None) -> int:
    return choose_chunks(clips.shape, None, partial(verdict_bytes, model, clips, key)).clips


def verdict_bytes(model: Classifier, clips: Array, key: Array | None) -> int:
    """About how many bytes the judge holds for one of these clips."""
    like = jax.eval_shape(lambda clips: to_unit_range(clips[0]), clips)
    return forward_bytes(model.forward, like, key, is_opaque=bool(model.traits.host))
