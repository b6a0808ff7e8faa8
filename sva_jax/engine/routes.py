"""Chooses how a method sees the model, checks that this was sound, and escalates if it was not."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from sva_jax.core.result import Result, Route, Status
from sva_jax.engine import driver, stages
from sva_jax.engine.audit import Doubt
from sva_jax.engine.binding import Shortcut
from sva_jax.engine.checks import Batch
from sva_jax.engine.classifier import Classifier
from sva_jax.engine.driver import Job
from sva_jax.engine.sharding import on_each_device
from sva_jax.engine.views import AS_WRITTEN, BLACK_BOX, BYPASSED, SEEN_THROUGH, UNAWARE, View
from sva_jax.methods.fewest import Fewest
from sva_jax.methods.method import Strategy
from sva_jax.rewrite.program import is_known

_LADDER = SEEN_THROUGH, AS_WRITTEN, BYPASSED, UNAWARE, BLACK_BOX
_BLIND = Status.ZERO_GRADIENT, Status.NON_FINITE, Status.HIDDEN_GRADIENT
_MOST_SKETCHED = 1 / 4  # of the frames


def look(job: Job, model: Classifier, batch: Batch) -> Any:
    """For a job that has no verdict to doubt: scores, or a choice of frames."""
    return driver.run(job._replace(view=_first_view(job, model, batch)), model, batch)


def attack(job: Job, model: Classifier, batch: Batch, needed: Array | None = None) -> Result:
    """For a job that gives a `Result`. With `needed`, the other clips are only padding."""
    job = job._replace(view=_first_view(job, model, batch))
    run = partial(_sketch_first, model=model, batch=batch, needed=needed)
    if model.traits.is_vetted or job.view == BLACK_BOX or job.num_frames == 0:
        return run(job)
    if job.spread and not is_known(batch.clips):  # so that no device waits to hear of another's
        alone = partial(attack, job._replace(spread=None))
        return on_each_device(lambda m, own: alone(m, *own), job.spread, model, (batch, needed))

    by_queries = job.part.by_queries() if isinstance(job.part, Strategy) else None
    of_far_misses = bool(by_queries) and job.view.may_hide(model, batch.clips)
    doubt = Doubt(of_far_misses, of_many_frames=isinstance(job.part, Fewest))
    if by_queries and job.view == AS_WRITTEN and not job.view.has_gradient(model, batch.clips):
        job = _asking(job, by_queries)
        result = _flagged(run(job), batch)
    else:
        result = run(job._replace(doubt=doubt))
        is_doubted = result.status == Status.HIDDEN_GRADIENT
        result = _if_any(is_doubted, partial(_audited, job, model, batch), result)
    if by_queries:
        for view in _LADDER[_LADDER.index(job.view) + 1 :]:
            again = _asking(job, by_queries) if view == BLACK_BOX else job._replace(view=view)
            wanted = _is_blind(result) & doubt.fell_short(result)
            result = _if_any(wanted, partial(_tried_again, again, model, batch), result)
    return result


def _asking(job: Job, by_queries: Strategy) -> Job:
    """So many passes always repay a cone."""
    return job._replace(part=by_queries, view=BLACK_BOX, cone=Shortcut.EXACT)


def _sketch_first(job: Job, model: Classifier, batch: Batch, needed: Array | None) -> Result:
    """A sketch is quick, but can mislead. So a clip that survives it gets exact steps too."""
    is_fewest = isinstance(job.part, Fewest)
    if not (
        model.traits.sketch
        and job.cone == Shortcut.EXACT
        and getattr(job.part, "accepts_sketch", False)
        and job.view == AS_WRITTEN
        and not (model.random or model.traits.plain)
        and batch.targets is None  # it follows only the likeliest classes closely
        and (is_fewest or 0 < job.num_frames <= _MOST_SKETCHED * batch.clips.shape[1])
    ):
        return driver.run(job, model, batch, needed)
    result = driver.run(job._replace(cone=Shortcut.SKETCH), model, batch, needed)
    wanted = Doubt(of_many_frames=is_fewest).fell_short(result) & (batch.eps > 0)
    return _if_any(wanted, partial(_tried_again, job, model, batch), result)


def _first_view(job: Job, model: Classifier, batch: Batch) -> View:
    if not getattr(job.part, "needs_gradient", True):
        return BLACK_BOX
    has_twin = not model.traits.is_vetted and SEEN_THROUGH.has_gradient(model, batch.clips)
    return SEEN_THROUGH if has_twin else AS_WRITTEN


def _if_any(wanted: Array, update: Callable[[Array, Result], Result], result: Result) -> Result:
    """Outside a user's jit, an update that no clip wants is not even compiled."""
    is_wanted: Any = wanted.any()
    if is_known(is_wanted):
        return update(wanted, result) if is_wanted else result

    def once(state: tuple[Array, Result]) -> tuple[Array, Result]:
        return jnp.array(False), update(wanted, state[1])

    # A loop of at most one round, because under vmap a cond would always run both branches.
    return lax.while_loop(lambda state: state[0], once, (is_wanted, result))[1]


@jax.jit
def _flagged(result: Result, batch: Batch) -> Result:
    """Queries find so much less than a gradient that surviving them shows nothing."""
    is_flagged = ~result.success & (result.status == Status.OK) & (batch.eps > 0)
    return replace(result, status=jnp.where(is_flagged, Status.HIDDEN_GRADIENT, result.status))


@jax.jit
def _is_blind(result: Result) -> Array:
    return jnp.isin(result.status, jnp.array(_BLIND)) & jnp.isfinite(result.clean_logits).all(-1)


def _audited(job: Job, model: Classifier, batch: Batch, doubted: Array, result: Result) -> Result:
    """A sweep's settings share one audit, on all their frames."""
    settings = tuple(range(1, doubted.ndim))
    frames = (result.mask & doubted[..., None]).any(axis=settings)
    job = job._replace(stage=stages.check_gradient, part=None, num_frames=0)
    model = replace(model, apply_fn=model.traits.smooth or model.apply_fn)
    found = driver.run(job, model, batch._replace(masks=frames), frames.any(axis=1))
    is_passed, forward, gradient = (
        jnp.where(doubted, jnp.expand_dims(values, settings), jnp.zeros_like(values, shape=()))
        for values in found
    )
    return replace(
        result,
        status=jnp.where(is_passed, Status.OK, result.status),
        forward_passes=result.forward_passes + forward,
        gradient_passes=result.gradient_passes + gradient,
    )


def _tried_again(job: Job, model: Classifier, batch: Batch, wanted: Array, old: Result) -> Result:
    if job.view.route != Route.QUERIES and not job.view.has_gradient(model, batch.clips):
        return old
    return _better(job, batch, wanted, old, driver.run(job, model, batch, wanted))


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, 0, 0, 0, 0))
def _better(job: Job, inputs: Batch, is_wanted: Array, old: Result, new: Result) -> Result:
    """The answer that fools, with fewer frames, or else comes nearer. A survivor keeps its flag."""
    loss = job.goal(inputs).loss
    is_nearer = ~old.success & (loss(new.logits) > loss(old.logits))
    is_fewer = ~old.success | (new.num_frames < old.num_frames)
    is_better = is_wanted & jnp.where(new.success, is_fewer, is_nearer)
    best = jax.tree.map(partial(jnp.where, is_better), new, old)
    spent = {
        name: getattr(old, name) + jnp.where(is_wanted, getattr(new, name), 0)
        for name in ("forward_passes", "gradient_passes", "queries")
    }
    is_settled = is_wanted & new.success
    return replace(best, status=jnp.where(is_settled, new.status, old.status), **spent)
