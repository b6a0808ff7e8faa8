"""How publishers name and lay out their tensors, and the conversion to ours."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

Tensors = dict[str, np.ndarray]  # ours are named as "params/stem/kernel"

HEAD_BIAS = "params/head/bias"
_MOST_LISTED = 4


@dataclass(frozen=True)
class Layout:
    """Substitutions that turn our name, without its collection, into the publisher's.

    A name that becomes empty is a BatchNorm scale that the publisher does not have.
    """

    renames: tuple[tuple[str, str], ...]
    is_torch: bool = True  # kernels are (out, in, T, H, W), not (T, H, W, in, out)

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
            if self.is_torch and tensor.ndim > 1:
                tensor = np.moveaxis(tensor, (1, 0), (-2, -1))
            if tensor.shape[-len(shape) :] == shape and tensor.size == np.prod(shape):
                ours[name] = np.ascontiguousarray(tensor, np.float32).reshape(shape)
            else:
                misshapen.append(f"{names[name]} {found}")
        faults = {
            "missing": [name for name in names.values() if name and name not in theirs],
            "surplus": sorted(set(theirs) - set(names.values())),
            "misshapen": misshapen,
            "not finite": [names[name] for name, x in ours.items() if not np.isfinite(x).all()],
        }
        if any(faults.values()):
            raise ValueError("; ".join(_listed(*fault) for fault in faults.items() if fault[1]))
        return ours


def _listed(fault: str, names: list[str]) -> str:
    more = ", ..." if len(names) > _MOST_LISTED else ""
    return f"{len(names)} {fault} ({', '.join(names[:_MOST_LISTED])}{more})"


_TORCH_LEAVES = (
    (r"/(kernel|scale)$", "/weight"),
    (r"/(mean|var)$", r"/running_\1"),
    ("/", "."),
)

OURS = Layout((("^(.*/(mean|var))$", r"batch_stats/\1"), ("^(?!batch_stats/)", "params/")), False)

TORCHVISION = Layout((
    (r"^layer(\d)_", r"layer\1/"),
    ("^head", "fc"),
    ("^(?!fc)(.*)/kernel", r"\1/0/kernel"),
    ("/norm/", "/1/"),
    *_TORCH_LEAVES,
))  # fmt: skip

PIERGIAJ = Layout((
    ("^(?!head)(.*)/kernel", r"\1/conv3d/kernel"),
    ("^head", "logits/conv3d"),
    ("/norm/", "/bn/"),
    *_TORCH_LEAVES,
))  # fmt: skip

DEEPMIND = Layout((
    ("Mixed_5b/b2b", "Mixed_5b/Branch_2/Conv3d_0a_3x3"),  # the publisher's one irregular name
    (r"/b([012])a?/", r"/Branch_\1/Conv3d_0a_1x1/"),
    (r"/b([12])b/", r"/Branch_\1/Conv3d_0b_3x3/"),
    ("/b3b/", "/Branch_3/Conv3d_0b_1x1/"),
    ("^head/bias", "head/conv_3d/b"),
    ("^head", "Logits/Conv3d_0c_1x1"),
    ("/kernel", "/conv_3d/w"),
    ("/norm/bias", "/batch_norm/beta"),
    ("/norm/mean", "/batch_norm/moving_mean"),
    ("/norm/var", "/batch_norm/moving_variance"),
    ("^", "RGB/inception_i3d/"),
    (".*/norm/scale", ""),
), is_torch=False)  # fmt: skip
