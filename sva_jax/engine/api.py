"""The public functions. Each checks what it can see of its inputs, then runs jitted."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray

from sva_jax.core.losses import Loss, log_odds
from sva_jax.core.pixels import as_clips
from sva_jax.core.result import Result, Selection
from sva_jax.engine import driver, stages
from sva_jax.engine.checks import check_count, check_inputs
from sva_jax.engine.classifier import Classifier
from sva_jax.engine.sharding import spread_of
from sva_jax.methods.attacks import FGSM, Attack
from sva_jax.methods.auto import Auto
from sva_jax.methods.fewest import Fewest
from sva_jax.methods.method import Method, Strategy
from sva_jax.methods.names import DEFAULT_METHOD, as_attack, as_method
from sva_jax.methods.scores import FRI, MoG

DEFAULT_EPS = 2 / 255


def search_and_attack(
    model: Classifier,
    clips: ArrayLike,
    labels: ArrayLike,
    key: PRNGKeyArray,
    *,
    num_frames: int,
    eps: ArrayLike = DEFAULT_EPS,
    method: str | Strategy = DEFAULT_METHOD,
    targets: ArrayLike | None = None,
    loss: Loss = log_odds,
    chunk_size: int | None = None,
) -> Result:
    """Finds each clip's most vulnerable frames, and perturbs only those.

    Args:
        model: The classifier under test.
        clips: (B, T, H, W, C), as uint8 or as floats in [0, 1].
        labels: (B,) true classes, from 0.
        key: One key for each clip, or one key to split.
        num_frames: How many frames may change, from 0 to T. It is static.
        eps: The largest change of a pixel, as a share of the range from black to white.
        method: "auto", a name such as "fri-g+pgd", an `Auto` or a `Method`.
        targets: (B,) classes to reach. Without them, any class but the label will do.
        loss: `loss(logits, label)` for one clip. It drives scoring, search and attack.
        chunk_size: The most passes to run at once, which bounds memory. The default suits the
            device.
    """
    inputs = model, clips, labels, targets, key, eps
    return _run(stages.search_and_attack, as_method(method), inputs, num_frames, loss, chunk_size)


def fewest_frames(
    model: Classifier,
    clips: ArrayLike,
    labels: ArrayLike,
    key: PRNGKeyArray,
    *,
    max_frames: int | None = None,
    eps: ArrayLike = DEFAULT_EPS,
    method: str | Auto = "auto",
    targets: ArrayLike | None = None,
    loss: Loss = log_odds,
    chunk_size: int | None = None,
) -> Result:
    """Fools each clip with as few frames as it can, up to `max_frames` or else all of them.

    `result.num_frames` is that number, and `result.adversarial` proves it. A clip that is wrong
    already needs 0. One that survives has the attack on `max_frames`, without `success`.
    """
    count = as_clips(clips).shape[1] if max_frames is None else max_frames
    inputs, fewest = (model, clips, labels, targets, key, eps), Fewest(as_method(method))  # type: ignore[arg-type]
    return _run(stages.search_and_attack, fewest, inputs, count, loss, chunk_size, "max_frames")


def search_frames(
    model: Classifier,
    clips: ArrayLike,
    labels: ArrayLike,
    key: PRNGKeyArray,
    *,
    num_frames: int,
    eps: ArrayLike = DEFAULT_EPS,
    method: str | Strategy = DEFAULT_METHOD,
    targets: ArrayLike | None = None,
    loss: Loss = log_odds,
    chunk_size: int | None = None,
) -> Selection:
    """The frames that `search_and_attack` chooses, given the same arguments."""
    inputs = model, clips, labels, targets, key, eps
    return _run(stages.search, as_method(method), inputs, num_frames, loss, chunk_size)


def attack_frames(
    model: Classifier,
    clips: ArrayLike,
    labels: ArrayLike,
    key: PRNGKeyArray,
    mask: ArrayLike,
    *,
    eps: ArrayLike = DEFAULT_EPS,
    method: str | Method | Attack = "pgd",
    targets: ArrayLike | None = None,
    loss: Loss = log_odds,
    chunk_size: int | None = None,
) -> Result:
    """Attacks the frames of any boolean (B, T) mask, with an attack or with a method's attack."""
    inputs = model, clips, labels, targets, key, eps, mask
    return _run(stages.attack, as_attack(method), inputs, 0, loss, chunk_size)


def mog_scores(
    model: Classifier,
    clips: ArrayLike,
    labels: ArrayLike,
    key: PRNGKeyArray | None = None,
    *,
    targets: ArrayLike | None = None,
    loss: Loss = log_odds,
    chunk_size: int | None = None,
) -> Float[Array, "B T"]:
    """The L1 norm of the loss gradient within each frame. Only a random model needs a key."""
    inputs = model, clips, labels, targets, key, 0.0
    return _run(stages.score, (MoG(), FGSM()), inputs, 0, loss, chunk_size)


def fri_scores(
    model: Classifier,
    clips: ArrayLike,
    labels: ArrayLike,
    key: PRNGKeyArray,
    *,
    eps: ArrayLike = DEFAULT_EPS,
    method: str | Method | Attack = "pgd",
    targets: ArrayLike | None = None,
    loss: Loss = log_odds,
    chunk_size: int | None = None,
) -> Float[Array, "B T"]:
    """The loss after attacking each frame alone, with an attack or with a method's attack."""
    own_score = getattr(getattr(method, "search", None), "score", None)
    score = own_score if isinstance(own_score, FRI) else FRI()  # keeps the method's probe
    inputs = model, clips, labels, targets, key, eps
    return _run(stages.score, (score, as_attack(method)), inputs, 1, loss, chunk_size)


def sweep(
    model: Classifier,
    clips: ArrayLike,
    labels: ArrayLike,
    key: PRNGKeyArray,
    *,
    settings: Sequence[tuple[Strategy, int]],
    eps: ArrayLike = DEFAULT_EPS,
    targets: ArrayLike | None = None,
    loss: Loss = log_odds,
) -> Result:
    """`search_and_attack` for each (method, N) of one `families.family`, with one search for all.

    The settings are the result's second axis. Its passes are what each would spend by itself.
    """
    inputs, most = (model, clips, labels, targets, key, eps), max(count for _, count in settings)
    if not isinstance(method := settings[0][0], Method):  # a family of one
        result = _run(stages.search_and_attack, method, inputs, most, loss, None)
        return jax.tree.map(lambda values: values[:, None], result)
    return _run(stages.sweep, tuple(settings), inputs, most, loss, None)


def _run(
    stage: Any,
    part: Any,
    inputs: Any,
    count: int,
    loss: Loss,
    chunk_size: int | None,
    count_name: str = "num_frames",
) -> Any:
    batch = check_inputs(*inputs)
    check_count(count_name, count, 0, batch.clips.shape[1])
    if chunk_size is not None:
        check_count("chunk_size", chunk_size, 1)
    model, eps = inputs[0], jnp.asarray(inputs[5], float)
    options = {"count": int(count), "loss": loss, "chunk_size": chunk_size}
    run = partial(driver.run, stage, part, model, batch, eps, spread=spread_of(batch.clips))
    return model.traits.run(partial(run, **options))
