"""Binds a model for one call: to what the attack climbs, and to the judge."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import PRNGKeyArray

from sva_jax import rewrite
from sva_jax.core.goal import Goal
from sva_jax.core.pixels import to_unit_range
from sva_jax.core.problem import Climbed, NoGradientError, Pass, TakePass
from sva_jax.core.shapes import Editor, Logits
from sva_jax.core.usage import Usage
from sva_jax.engine.classifier import Classifier
from sva_jax.engine.draws import Ruling, averaged, vote
from sva_jax.engine.rehearsal import Needs, PassNeeds, rehearse
from sva_jax.engine.views import AS_WRITTEN, View

_FLAT = 0.05  # how little neighbouring pixels' gradients differ, as a share of their size
_SPARSE = 0.05  # the share of a frame's pixels that have a gradient


class Shortcut(Enum):
    """How passes on a few frames may save work."""

    NONE = auto()
    EXACT = auto()
    SKETCH = auto()


class Bound(NamedTuple):
    """All that the engine has of a model."""

    climbed: Climbed
    take_clean_pass: TakePass
    judge: Callable[[Array, Goal, PRNGKeyArray], Ruling]  # of one clip, in the input's dtype
    logits_like: jax.ShapeDtypeStruct
    needs: Needs | None = None  # None during the rehearsal
    clean_pass_can_judge: bool = False  # whether, on a CPU, its logits are the judge's
    steps_judge: bool = False  # whether verdicts are read from the steps' passes, to compile less


def bind(
    model: Classifier,
    view: View,
    clip: Array,
    key: PRNGKeyArray,
    work: Callable[[Bound], object],
    cone: Shortcut,
) -> Bound:
    """Prepares what `work` will need, for clips and keys like these. Call it outside loops."""

    def draw(clip: Array, key: PRNGKeyArray) -> Logits:
        return model(clip[None], key)[0]

    def judge(clip: Array, goal: Goal, key: PRNGKeyArray) -> Ruling:
        return vote(partial(draw, clip), goal, key) if model.random else Ruling(draw(clip, key))

    def work_on_stand_in(climbed: Climbed, take_clean_pass: TakePass) -> object:
        def stand_in_judge(clip: Array, goal: Goal, key: PRNGKeyArray) -> Ruling:
            return Ruling(jnp.full(logits_like.shape, clip.sum(), logits_like.dtype))

        return work(Bound(climbed, take_clean_pass, stand_in_judge, logits_like))

    logits_like = jax.eval_shape(draw, clip, key)
    needs = rehearse(work_on_stand_in, len(clip), logits_like)
    # A CPU's default precision is full, unless the user has asked for less.
    is_exact = jax.config.jax_default_matmul_precision in (None, "float32", "highest")  # type: ignore[attr-defined]
    is_the_judge = is_exact and view == AS_WRITTEN and not (model.random or model.traits.twin)
    return Bound(
        _climbed(model, view, to_unit_range(clip), key, needs, logits_like, cone),
        partial(_shared_pass, needs.clean, logits_like),
        judge,
        logits_like,
        needs,
        clean_pass_can_judge=is_the_judge and any(needs.clean),
        steps_judge=is_the_judge and cone == Shortcut.NONE and _has_plain_passes(model, clip),
    )


def _has_plain_passes(model: Classifier, clip: Array) -> bool:
    """On the way to a gradient, an accelerator or a custom rule may compute other logits."""
    has_no_rules = model.traits.is_vetted or not AS_WRITTEN.has_own_rules(model, clip[None])
    return jax.default_backend() == "cpu" and has_no_rules


def _climbed(
    model: Classifier,
    view: View,
    like: Array,
    key: Array,
    needs: Needs,
    logits_like: jax.ShapeDtypeStruct,
    cone: Shortcut,
) -> Climbed:
    forward = view.of(model, like, key) or model.forward  # an audit's stand-in may need no twin
    if model.random:
        forward = averaged(forward, model.traits.samples)
    working_pass = partial(_shared_pass, needs.working, logits_like)
    if model.traits.plain:
        return Climbed(forward, lambda count: None, differentiate, working_pass)

    def editor(count: int) -> Editor | None:
        # A random model's clean activations change with every key.
        if count >= len(like) or model.random or cone == Shortcut.NONE:
            return None
        if cone == Shortcut.SKETCH and (sketch := model.traits.sketch):
            return rewrite.editable(
                replace(model, apply_fn=sketch).forward, like, count, sketch=True
            )
        return rewrite.editable(lambda clip: forward(clip, key), like, count)

    editors = {count: editor(count) for count, is_needed in needs.edits.items() if is_needed}
    # The clean pass alone would not repay the preparation.
    is_repeated = needs.forward or any(needs.working) or None in editors.values()
    fast = rewrite.prepared(forward, like, key) if is_repeated else rewrite.fast(forward)
    return Climbed(fast, editors.get, differentiate, working_pass)


def differentiate(forward: Callable[[Array], Logits], goal: Goal, pixels: Array) -> Pass:
    """A pass forward and back. The judge has been traced, so a failure here is the gradient's."""
    with _gradient_required():
        logits, pull_back = jax.vjp(forward, pixels)
    loss, slope = jax.value_and_grad(goal.loss)(logits)
    with _gradient_required():
        (gradient,) = pull_back(slope)
    finite = jnp.isfinite(gradient)
    gradient = jnp.where(finite, gradient, 0)
    is_broken = ~finite.all() | ~jnp.isfinite(logits).all() | jnp.isnan(loss)
    slopes = jnp.abs(gradient).mean(axis=(1, 2, 3))
    steepest = gradient[slopes.argmax()]
    is_flat = jnp.abs(jnp.diff(steepest, axis=1)).mean() <= _FLAT * slopes.max()
    is_sparse = jnp.count_nonzero(steepest) < int(_SPARSE * steepest.size)
    usage = Usage(
        gradient=1,
        responsive=gradient.any(),
        non_finite=is_broken,
        flat=is_flat | is_sparse,
        slope=slopes.max(),
    )
    return Pass(gradient, loss, logits, usage.total())


@contextmanager
def _gradient_required() -> Iterator[None]:
    try:
        yield
    except (ValueError, NotImplementedError) as error:
        cause = re.split(r"\.\s|\n", str(error))[0].rstrip(".")
        raise NoGradientError(
            f"This method needs a gradient, and the model has none ({cause}). Use the method "
            "auto or square, which can do without, or give the model a jax.custom_vjp."
        ) from error


def _shared_pass(
    needs: PassNeeds,
    logits_like: jax.ShapeDtypeStruct,
    forward: Callable[[Array], Logits],
    goal: Goal,
    clip: Array,
) -> Pass:
    """As much of a pass as the method reads."""
    if needs.gradient:
        return differentiate(forward, goal, clip)
    unread = unread_pass(clip, logits_like)
    if not needs.logits:
        return unread
    logits = forward(clip)
    return Pass(unread.gradient, goal.loss(logits), logits, Usage.of_forward(logits))


def unread_pass(clip: Array, logits_like: jax.ShapeDtypeStruct) -> Pass:
    """Holds the place of a pass that has not been taken."""
    logits = jnp.zeros_like(logits_like)
    return Pass(jnp.zeros_like(clip), logits[0], logits, Usage().total())
