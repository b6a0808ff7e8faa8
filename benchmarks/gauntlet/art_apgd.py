"""ART's APGD on a disguised model as it is written, given the hand-made attack's frames."""

import itertools

import jax
import numpy as np
import torch
from art.attacks.evasion import AutoProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier
from jax import Array

import sva_jax as sva
from benchmarks.gauntlet.contest import Contest
from benchmarks.strength.in_torch import InTorch
from sva_jax.core.pixels import to_unit_range
from sva_jax.engine.views import AS_WRITTEN
from sva_jax.rewrite import fast


def art_fools(model: sva.Classifier, found: Contest, eps: float, steps: int, count: int) -> str:
    """On the first `count` clips."""
    if not AS_WRITTEN.has_gradient(model, found.clips):
        return "needs a gradient"
    clips, labels, draws = (
        to_unit_range(found.clips[:count]),
        found.labels[:count],
        itertools.count(),
    )

    @jax.jit
    def forward(clips: Array, draw: Array) -> Array:
        one = fast(lambda clip: model.forward(clip, jax.random.key(draw)))
        return one(clips[0])[None]

    module = InTorch(lambda clips: forward(clips, next(draws)))
    classifier = PyTorchClassifier(
        module, torch.nn.CrossEntropyLoss(), clips.shape[1:], len(model.class_names),
        clip_values=(0, 1), channels_first=False, preprocessing=None,
    )  # fmt: skip
    classifier.predict = lambda x, **_: np.concatenate([module(torch.tensor(c[None])) for c in x])
    try:
        attack = AutoProjectedGradientDescent(
            classifier, eps=eps, eps_step=2 * eps, max_iter=steps, nb_random_init=1, batch_size=1,
            verbose=False,
        )  # fmt: skip
    except ValueError as error:
        if "probabilities" not in str(error):
            raise
        return "refuses probabilities"
    np.random.seed(0)
    attacked = []
    for clip, label, frames in zip(clips, labels, found.by_hand.mask[:count], strict=True):
        mask = np.broadcast_to(frames[:, None, None, None], clip.shape).astype(np.float32)
        changed = attack.generate(clip[None], label[None], mask=mask)[0]
        attacked.append(np.where(mask > 0, np.nan_to_num(changed), clip))
    logits = [
        model.judge(x[None], jax.random.key(1), y[None])
        for x, y in zip(attacked, labels, strict=True)
    ]
    return f"{(np.concatenate(logits).argmax(axis=-1) != labels).sum()} of {len(clips)}"
