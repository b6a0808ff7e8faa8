"""`from_torch`: any PyTorch module as a `Classifier`."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sva_jax.core.pixels import from_tensor
from sva_jax.core.spec import ClipSpec
from sva_jax.engine.classifier import Classifier, Traits
from sva_jax.models.adapters.host_call import call_on_host

if TYPE_CHECKING:
    from sva_jax.models.adapters.torch_passes import TorchPasses


def from_torch(
    module: Any,
    *,
    layout: str = "BCTHW",
    mean: ArrayLike | Sequence[float] | None = None,
    std: ArrayLike | Sequence[float] | None = None,
    spec: ClipSpec | None = None,
    class_names: Sequence[str] | None = None,
    random: bool = False,
) -> Classifier:
    """A PyTorch module as a model for every method, defence and command.

    PyTorch runs it, on the module's own device and in its own dtype. It is in evaluation mode for
    each pass, and is otherwise left as it was. Our side stays (B, T, H, W, C) in [0, 1].

    Args:
        module: It returns logits (B, K), or an output with `logits`.
        layout: The axes that it takes: "BCTHW" for torchvision, and "BTCHW" for transformers.
        mean: Is subtracted from pixels in [0, 1]: one number, or one for each colour.
        std: Divides them after that.
        spec: How videos become its clips. The commands need it.
        class_names: One for each logit. The commands need them.
        random: Whether it draws from PyTorch's generator in evaluation mode.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(module, torch.nn.Module):
        raise TypeError(f"from_torch takes a torch.nn.Module, not {type(module).__name__}.")
    from sva_jax.models.adapters.torch_passes import OUR_LAYOUT, TorchPasses

    if sorted(axes := str(layout).upper().replace("N", "B")) != sorted(OUR_LAYOUT):
        raise ValueError(f"layout orders the letters of 'BCTHW', but is {layout!r}.")
    means, stds = _colours("mean", mean, 0), _colours("std", std, 1)
    if min(stds) <= 0 or max(*means, *stds) > 10:
        raise ValueError(
            f"mean and std are for pixels in [0, 1], and std is positive, but they are {means} and "
            f"{stds}. Divide values for 8-bit pixels by 255."
        )
    passes = TorchPasses(module, axes, random, graphs=jax.local_device_count())
    apply_fn = InTorch(passes, means, stds)
    return Classifier(apply_fn, None, spec=spec, class_names=class_names, random=random)  # type: ignore[arg-type]


@dataclass(frozen=True)
class InTorch:
    """An `apply_fn` whose weights and passes are PyTorch's. It is its own `Host`."""

    passes: "TorchPasses"
    mean: tuple[float, ...]
    std: tuple[float, ...]
    architecture: str | None = None  # these two, if `load_model` made it
    licence: str | None = None

    def __call__(self, params: None, clips: Array, key: Array | None = None) -> Array:
        if not {len(self.mean), len(self.std)} <= {1, clips.shape[-1]}:
            raise ValueError(
                f"Clips are (B, T, H, W, C) whatever the module's layout, and mean and std give C. "
                f"But they have shape {clips.shape}."
            )
        mean, std = (np.array(values, clips.dtype) for values in (self.mean, self.std))
        count = (len(clips),)
        seeds = jnp.zeros(count, "uint32") if key is None else jax.random.bits(key, count, "uint32")
        return _logits(self.passes, (clips - mean) / std, seeds)

    @property
    def traits(self) -> Traits:
        return Traits(plain=True, keeps_clips_apart=True, host=self)

    def digest(self) -> str:
        return self.passes.digest()

    def wait[Result](self, compute: Callable[[], Result]) -> Result:
        try:
            return jax.block_until_ready(compute())
        except Exception:
            if (failure := self.passes.failure) is None:
                raise
        finally:
            self.passes.forget()
        raise failure


def _colours(name: str, values: Any, default: float) -> tuple[float, ...]:
    numbers = np.ravel(default if values is None else from_tensor(values))
    if numbers.dtype.kind not in "iuf" or not numbers.size or not np.isfinite(numbers).all():
        raise ValueError(f"{name} is one number, or one for each colour, not {values!r}.")
    return tuple(map(float, numbers))


def _logits_row(passes: "TorchPasses", clips: Array) -> Any:
    return (passes.count_classes(clips.shape[1:]),), clips.dtype


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _logits(passes: "TorchPasses", clips: Array, seeds: Array) -> Array:
    return call_on_host(passes.forward, [_logits_row(passes, clips)], clips, seeds)[0]


def _forward(passes: "TorchPasses", clips: Array, seeds: Array) -> Any:
    rows = [_logits_row(passes, clips), ((), np.dtype("int32"))]
    logits, tickets = call_on_host(passes.forward_keeping, rows, clips, seeds)
    return logits, (clips, seeds, tickets)


def _backward(passes: "TorchPasses", kept: tuple[Array, ...], slopes: Array) -> Any:
    row = kept[0].shape[1:], kept[0].dtype
    return call_on_host(passes.backward, [row], *kept, slopes)[0], None


# With `optimize_remat`, a pass whose gradient nobody reads becomes a plain one, without a graph.
_logits.defvjp(_forward, _backward, optimize_remat=True)
