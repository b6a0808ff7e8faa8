"""The public functions. Each checks what it can see of its inputs, then runs jitted."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, PRNGKeyArray

from sva_jax.core.losses import Loss, log_odds
from sva_jax.core.result import Result, Selection
from sva_jax.engine import routes, stages
from sva_jax.engine.binding import Shortcut
from sva_jax.engine.checks import Batch, check_count, check_inputs
from sva_jax.engine.classifier import Classifier
from sva_jax.engine.driver import Job
from sva_jax.engine.sharding import spread_of
from sva_jax.methods.attacks import FGSM, Attack
from sva_jax.methods.auto import Auto
from sva_jax.methods.fewest import Fewest
from sva_jax.methods.method import Method, Strategy
from sva_jax.methods.names import DEFAULT_METHOD, as_attack, as_method
from sva_jax.methods.scores import FRI, MoG
from sva_jax.methods.square import Square
from sva_jax.methods.stepper import Stepper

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
    top_k: int = 1,
    pixel_mask: ArrayLike | None = None,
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
        eps: The largest change of a pixel, as a share of the range from black to white. One number,
            or one for each clip.
        method: A name such as "auto", "square" or "fri-g+pgd", or the value that one stands for.
        targets: (B,) classes to reach. Without them, any class but the label will do.
        top_k: Success is the label leaving this many best classes, or the target entering them.
        pixel_mask: (H, W) or (B, T, H, W), true where pixels may change. Any size may be 1.
        loss: `loss(logits, label)` for one clip. It drives scoring, search and attack.
        chunk_size: The most passes to run at once, which bounds memory. The default suits the
            device.
    """
    batch = check_inputs(model, clips, labels, targets, key, eps, pixel_mask, top_k)
    job = _job(
        stages.search_and_attack, as_method(method), num_frames, batch, loss, top_k, chunk_size
    )
    return routes.attack(job, model, batch)


def fewest_frames(
    model: Classifier,
    clips: ArrayLike,
    labels: ArrayLike,
    key: PRNGKeyArray,
    *,
    max_frames: int | None = None,
    eps: ArrayLike = DEFAULT_EPS,
    method: str | Auto | Square = "auto",
    targets: ArrayLike | None = None,
    top_k: int = 1,
    pixel_mask: ArrayLike | None = None,
    loss: Loss = log_odds,
    chunk_size: int | None = None,
) -> Result:
    """Fools each clip with as few frames as it can, up to `max_frames` or else all of them.

    `result.num_frames` is that number, and `result.adversarial` proves it. A clip that is wrong
    already needs 0. One that survives has the attack on `max_frames`, without `success`.
    """
    batch = check_inputs(model, clips, labels, targets, key, eps, pixel_mask, top_k)
    count = batch.clips.shape[1] if max_frames is None else max_frames
    check_count("max_frames", count, 0, batch.clips.shape[1])
    fewest = Fewest(as_method(method))  # type: ignore[arg-type]
    job = _job(stages.search_and_attack, fewest, count, batch, loss, top_k, chunk_size)
    return routes.attack(job, model, batch)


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
    top_k: int = 1,
    pixel_mask: ArrayLike | None = None,
    loss: Loss = log_odds,
    chunk_size: int | None = None,
) -> Selection:
    """The frames that `search_and_attack` chooses, given the same arguments."""
    batch = check_inputs(model, clips, labels, targets, key, eps, pixel_mask, top_k)
    job = _job(stages.search, as_method(method), num_frames, batch, loss, top_k, chunk_size)
    if not isinstance(job.part, Stepper):
        return routes.look(job, model, batch)
    result = routes.attack(job._replace(stage=stages.search_and_attack), model, batch)
    return Selection(**{field.name: getattr(result, field.name) for field in fields(Selection)})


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
    top_k: int = 1,
    pixel_mask: ArrayLike | None = None,
    loss: Loss = log_odds,
    chunk_size: int | None = None,
) -> Result:
    """Attacks the frames of any boolean (B, T) mask, with an attack or with a method's attack."""
    batch = check_inputs(model, clips, labels, targets, key, eps, pixel_mask, top_k, mask)
    length = batch.clips.shape[1]
    job = _job(stages.attack, as_attack(method), length, batch, loss, top_k, chunk_size)
    return routes.attack(job, model, batch)


def mog_scores(
    model: Classifier,
    clips: ArrayLike,
    labels: ArrayLike,
    key: PRNGKeyArray | None = None,
    *,
    targets: ArrayLike | None = None,
    top_k: int = 1,
    pixel_mask: ArrayLike | None = None,
    loss: Loss = log_odds,
    chunk_size: int | None = None,
) -> Float[Array, "B T"]:
    """The L1 norm of the loss gradient within each frame. Only a random model needs a key."""
    batch = check_inputs(model, clips, labels, targets, key, 0.0, pixel_mask, top_k)
    job = _job(stages.score, (MoG(), FGSM()), 0, batch, loss, top_k, chunk_size)
    return routes.look(job, model, batch)


def fri_scores(
    model: Classifier,
    clips: ArrayLike,
    labels: ArrayLike,
    key: PRNGKeyArray,
    *,
    eps: ArrayLike = DEFAULT_EPS,
    method: str | Method | Attack = "pgd",
    targets: ArrayLike | None = None,
    top_k: int = 1,
    pixel_mask: ArrayLike | None = None,
    loss: Loss = log_odds,
    chunk_size: int | None = None,
) -> Float[Array, "B T"]:
    """The loss after attacking each frame alone, with an attack or with a method's attack."""
    own_score = getattr(getattr(method, "search", None), "score", None)
    score = own_score if isinstance(own_score, FRI) else FRI()  # keeps the method's probe
    batch = check_inputs(model, clips, labels, targets, key, eps, pixel_mask, top_k)
    job = _job(stages.score, (score, as_attack(method)), 1, batch, loss, top_k, chunk_size)
    return routes.look(job, model, batch)


def sweep(
    model: Classifier,
    clips: ArrayLike,
    labels: ArrayLike,
    key: PRNGKeyArray,
    *,
    settings: Sequence[tuple[Strategy, int]],
    eps: ArrayLike = DEFAULT_EPS,
    targets: ArrayLike | None = None,
    top_k: int = 1,
    pixel_mask: ArrayLike | None = None,
    loss: Loss = log_odds,
    chunk_size: int | None = None,
    most_lanes: int | None = None,
    needed: Array | None = None,
) -> Result:
    """`search_and_attack` for each (method, N) of one `families.family`, with one search for all.

    The settings are the result's second axis. Its passes are what each would spend by itself.
    With `needed`, the other clips are padding, and their results mean nothing.
    """
    batch = check_inputs(model, clips, labels, targets, key, eps, pixel_mask, top_k)
    most = max(count for _, count in settings)
    job = _job(stages.sweep, tuple(settings), most, batch, loss, top_k, chunk_size)
    if isinstance(method := settings[0][0], Method):
        return routes.attack(job, model, batch, needed)
    job = job._replace(stage=stages.search_and_attack, part=method, most_lanes=most_lanes)
    return jax.tree.map(lambda values: values[:, None], routes.attack(job, model, batch, needed))


def attack_soon(
    model: Classifier,
    clips: ArrayLike,
    labels: ArrayLike,
    key: PRNGKeyArray,
    counts: Array,
    *,
    width: int,
    eps: ArrayLike,
    method: Auto,
    targets: ArrayLike | None,
    top_k: int,
    chunk_size: int | None,
) -> Result:
    """`search_and_attack` with the least compiling, for a clip or two.

    One program serves all `counts` of frames up to `width`. It has no temporal cone, which would
    take longer to compile than it could save.
    """
    batch = check_inputs(model, clips, labels, targets, key, eps, None, top_k)
    job = _job(stages.search_and_attack, method, width, batch, log_odds, top_k, chunk_size)
    return routes.attack(job._replace(cone=Shortcut.NONE), model, batch._replace(counts=counts))


def _job(
    stage: Any, part: Any, count: int, batch: Batch, loss: Loss, top_k: int, chunk_size: int | None
) -> Job:
    check_count("num_frames", count, 0, batch.clips.shape[1])
    if chunk_size is not None:
        check_count("chunk_size", chunk_size, 1)
    return Job(stage, part, int(count), loss, int(top_k), chunk_size, spread_of(batch.clips))
