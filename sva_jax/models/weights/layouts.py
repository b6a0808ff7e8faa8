"""How a checkpoint names and lays out its tensors, and the conversion to ours."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from sva_jax.wording import first_few

Tensors = dict[str, np.ndarray]  # ours are named as "params/stem/kernel"
Renames = tuple[tuple[str, str], ...]

HEAD_KERNEL, HEAD_BIAS = "params/head/kernel", "params/head/bias"


@dataclass(frozen=True)
class Layout:
    """Substitutions that turn our name, without its collection, into the publisher's.

    A name that becomes empty is one that the publisher does not have, such as a BatchNorm scale.
    """

    renames: Renames
    is_torch: bool = True  # kernels are (out, in, T, H, W), not (T, H, W, in, out)
    repeats: str | None = None  # the start of names that only repeat other tensors, or do nothing

    def their_name(self, name: str) -> str:
        name = name.split("/", 1)[1]
        for pattern, replacement in self.renames:
            name = re.sub(pattern, replacement, name)
        return name

    def convert(self, theirs: Tensors, shapes: Mapping[str, tuple[int, ...]]) -> Tensors:
        """Our tensors, of these shapes. Raises with all that is missing, surplus or misshapen."""
        names = {name: self.their_name(name) for name in shapes}
        ours, misshapen = {}, []
        for name, shape in shapes.items():
            tensor = theirs.get(names[name]) if names[name] else np.ones(shape)
            if tensor is None:
                continue
            found = tensor.shape
            if self.is_torch and tensor.ndim > 1 and names[name] and name.endswith("kernel"):
                tensor = np.moveaxis(tensor, (1, 0), (-2, -1))
            if tensor.shape[-len(shape) :] == shape and tensor.size == np.prod(shape):
                ours[name] = np.ascontiguousarray(tensor, np.float32).reshape(shape)
            else:
                misshapen.append(f"{names[name]} {found}")
        surplus = sorted(set(theirs) - set(names.values()))
        faults = {
            "missing": [name for name in names.values() if name and name not in theirs],
            "surplus": [n for n in surplus if not (self.repeats and re.match(self.repeats, n))],
            "misshapen": misshapen,
            "not finite": [names[name] for name, x in ours.items() if not np.isfinite(x).all()],
        }
        if any(faults.values()):
            found_faults = (
                f"{len(n)} {fault} ({first_few(n)})" for fault, n in faults.items() if n
            )
            raise ValueError("; ".join(found_faults))
        return ours


OURS = Layout((
    ("^(.*/(mean|var))$", r"batch_stats/\1"),
    ("^text/", "frozen/text/"),
    ("^(?!batch_stats/|frozen/)", "params/"),
), is_torch=False)  # fmt: skip
