"""ART's FrameSaliencyAttack on our weights, with the paper's PGD and the non-saturating loss."""

from collections.abc import Callable

import numpy as np
from art.attacks.evasion import FrameSaliencyAttack, ProjectedGradientDescent
from art.estimators.classification import PyTorchClassifier
from torch import Tensor, nn

import sva_jax as sva
from benchmarks.pytorch.attacks import STEPS, log_odds
from benchmarks.pytorch.forms import forms


class _ChannelsLast(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, clips: Tensor) -> Tensor:
        return self.network(clips.permute(0, 4, 1, 2, 3))


class _LogOdds(nn.Module):
    def forward(self, logits: Tensor, one_hot: Tensor) -> Tensor:
        return log_odds(logits, one_hot.argmax(1)).sum()


def frame_saliency(
    name: str, model: sva.Classifier, eps: float, mode: str
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    network = _ChannelsLast(forms(name, model)["channels-last"])
    classifier = PyTorchClassifier(
        network, _LogOdds(), model.spec.shape, len(model.class_names), clip_values=(0, 1),
        channels_first=False, preprocessing=None,
    )  # fmt: skip
    pgd = ProjectedGradientDescent(
        classifier, eps=eps, eps_step=eps / STEPS, max_iter=STEPS, verbose=False
    )
    return FrameSaliencyAttack(classifier, pgd, mode, verbose=False).generate
