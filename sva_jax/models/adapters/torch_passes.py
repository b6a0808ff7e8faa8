"""A PyTorch module's passes, on NumPy arrays. Nothing here may call JAX, which is waiting."""

import hashlib
import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

OUR_LAYOUT = "BTHWC"

# XLA calls from any of its threads, and each would get a team of PyTorch's threads to itself.
_one_thread = ThreadPoolExecutor(1, "sva-torch")


class TorchPasses:
    """Clips are normalised floats in our layout. Each has a seed, for a module that is random.

    A pass that will be pulled back keeps PyTorch's graph, under a ticket. Only the newest graphs
    are kept, and one that is gone is made again.
    """

    def __init__(self, module: torch.nn.Module, layout: str, is_random: bool, graphs: int) -> None:
        self.module, self.is_random = module, is_random
        self.failure: BaseException | None = None  # XLA passes on only its text
        self._axes = [OUR_LAYOUT.index(axis) for axis in layout]
        self._most_graphs = graphs
        self._graphs: OrderedDict[int, tuple[torch.Tensor, torch.Tensor]] = OrderedDict()
        self._tickets = itertools.count()
        self._classes: dict[tuple[int, ...], int] = {}
        # BatchNorm without stored statistics would let the clips of a batch change each other.
        self._takes_turns = is_random or any(
            not getattr(layer, "track_running_stats", True) and "BatchNorm" in type(layer).__name__
            for layer in module.modules()
        )

    def count_classes(self, shape: tuple[int, ...]) -> int:
        """Runs the module, the first time that it meets clips of this shape."""
        if shape not in self._classes:
            self._classes[shape] = _one_thread.submit(self._probe, shape).result()
        return self._classes[shape]

    def forward(self, clips: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray]:
        def run() -> tuple[np.ndarray]:
            return (_as_array(self._logits(torch.tensor(clips), seeds), clips),)

        return self._guarded(run, gradient=False)

    def forward_keeping(self, clips: np.ndarray, seeds: np.ndarray) -> tuple[np.ndarray, ...]:
        def run() -> tuple[np.ndarray, ...]:
            while len(self._graphs) >= self._most_graphs:
                self._graphs.popitem(last=False)
            ticket = next(self._tickets) % 2**31
            _, logits = self._graphs[ticket] = self._graph(clips, seeds)
            return _as_array(logits, clips), np.full(len(clips), ticket, np.int32)

        return self._guarded(run, gradient=True)

    def backward(
        self, clips: np.ndarray, seeds: np.ndarray, tickets: np.ndarray, slopes: np.ndarray
    ) -> tuple[np.ndarray]:
        def run() -> tuple[np.ndarray]:
            kept = self._graphs.pop(int(tickets[0]), None)
            fits = kept and len(kept[0]) == len(clips) and (tickets == tickets[0]).all()
            inputs, logits = kept if kept and fits else self._graph(clips, seeds)
            if not logits.requires_grad:  # the engine will see that the gradient is hidden
                return (np.zeros_like(clips),)
            slope = torch.tensor(slopes).to(logits)
            (gradient,) = torch.autograd.grad(logits, inputs, slope, materialize_grads=True)
            return (_as_array(gradient, clips),)

        return self._guarded(run, gradient=True)

    def digest(self) -> str:
        """Of the weights as they are now."""
        digest = hashlib.sha256()
        for tensor in filter(torch.is_tensor, self.module.state_dict().values()):
            tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
            digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()

    def forget(self) -> None:
        self.failure = None
        self._graphs.clear()

    def _guarded[Result](self, work: Callable[[], Result], *, gradient: bool) -> Result:
        def run() -> Result:
            with _evaluating(self.module), torch.set_grad_enabled(gradient):
                return work()

        try:
            return _one_thread.submit(run).result()
        except BaseException as error:
            self.failure = error
            raise

    def _probe(self, shape: tuple[int, ...]) -> int:
        clips = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0))
        with _evaluating(self.module), torch.no_grad(), torch.random.fork_rng([]):
            before, logits = torch.get_rng_state(), self._logits(clips, np.zeros(1))
            has_drawn = not torch.equal(before, torch.get_rng_state())
            if has_drawn and not torch.equal(logits, self._logits(clips, np.zeros(1))):
                raise ValueError(
                    "The module is random even in evaluation mode. If it is meant to be, pass "
                    "random=True to from_torch."
                )
        return logits.shape[1]

    def _graph(self, clips: np.ndarray, seeds: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = torch.tensor(clips, requires_grad=True)
        return inputs, self._logits(inputs, seeds)

    def _logits(self, clips: torch.Tensor, seeds: np.ndarray) -> torch.Tensor:
        if self._takes_turns and len(clips) > 1:
            return torch.cat([*map(self._logits, clips.split(1), seeds[:, None], strict=True)])
        tensors = itertools.chain(self.module.parameters(), self.module.buffers())
        like = next((x for x in tensors if x.is_floating_point()), clips)
        inputs = clips.permute(self._axes).to(
            like, copy=True, memory_format=torch.contiguous_format
        )
        devices = [like.device] * like.is_cuda
        with torch.random.fork_rng(devices, enabled=self.is_random):
            if self.is_random:
                torch.manual_seed(int(seeds[0]))
            return _logits_in(self.module(inputs), len(clips))


def _logits_in(output: Any, batch: int) -> torch.Tensor:
    is_mapping = isinstance(output, Mapping)
    logits = output.get("logits") if is_mapping else getattr(output, "logits", output)
    if not torch.is_tensor(logits):
        raise ValueError(
            f"The module must give a tensor or an output with logits, not {type(output).__name__}."
        )
    logits = logits[None] if logits.ndim == batch == 1 else logits  # as after squeeze()
    if logits.ndim != 2 or len(logits) != batch:
        raise ValueError(
            f"The module must return logits of shape ({batch}, K), not {tuple(logits.shape)}."
        )
    return logits


def _as_array(tensor: torch.Tensor, like: np.ndarray) -> np.ndarray:
    return tensor.detach().to("cpu", getattr(torch, like.dtype.name)).contiguous().numpy()


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in module.modules() if hasattr(layer, "training")]
    if not any(mode for _, mode in modes):
        yield
        return
    was_training = module.training
    module.eval()
    try:
        yield
    finally:
        module.train(was_training)
        for layer, mode in modes:
            layer.training = mode
