"""One step of `sva finetune`, against the same step in PyTorch."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.pytorch.forms import DEVICE, eager_network, finished, to_torch
from benchmarks.speed.against_torch import checked_error, race_row
from benchmarks.speed.tables import Row
from benchmarks.speed.workload import Workload
from benchmarks.timing import Runner, race
from sva_jax.training.step import Trainer, sgd

_RATE, _MOMENTUM, _DECAY = 1e-4, 0.9, 1e-4
_LAYOUTS = {"eager": torch.contiguous_format, "channels-last": torch.channels_last_3d}


def _our_steps(load: Workload) -> Callable[[], Tensor]:
    trainer = Trainer(load.model.apply_fn.module, sgd(_RATE, _MOMENTUM, _DECAY))
    state, step = trainer.start(load.model.params), trainer.stepper()

    def take_step() -> Tensor:
        nonlocal state
        state, progress = step(state, load.clips, load.labels)
        return progress.loss

    return take_step


def _torch_steps(load: Workload, layout: torch.memory_format) -> Callable[[], Tensor]:
    network = eager_network(load.name, load.model).train().requires_grad_().to(memory_format=layout)
    for module in network.modules():
        if isinstance(module, nn.Dropout):  # we have none
            module.eval()
    optimiser = torch.optim.SGD(network.parameters(), _RATE, _MOMENTUM, weight_decay=_DECAY)
    clips = to_torch(load.clips).contiguous(memory_format=layout)
    criterion = partial(nn.functional.cross_entropy, target=torch.tensor(load.labels).to(DEVICE))

    def take_step() -> Tensor:
        optimiser.zero_grad()
        (loss := criterion(network(clips))).backward()
        optimiser.step()
        return loss

    return finished(take_step)


def step(load: Workload, rounds: int) -> list[Row]:
    """Both sides take the same steps from the same weights, so their last losses must agree."""
    runners = {"ours": Runner(_our_steps(load))}
    runners |= {form: Runner(_torch_steps(load, layout)) for form, layout in _LAYOUTS.items()}
    times = race(runners, rounds)
    best = min(_LAYOUTS, key=lambda form: times[form]["median"])
    error = checked_error("The loss", runners["ours"].answer, runners[best].answer, 1e-2)
    return [race_row(load, "SGD step", times["ours"], times[best], best, error=error, all=times)]
