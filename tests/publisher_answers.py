"""Answers of the publishers' own classes. To record them: python -m tests.publisher_answers

Recording needs the benchmark extra, and `pip install --no-deps gluoncv pytorchvideo`. The weights
and clips are seeded, so only the names and shapes of the tensors are kept.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

FILE = Path(__file__).parent / "data" / "publisher_answers.npz"
CLASS = 5  # whose logit is differentiated

_KINETICS = (0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_GREY = (0.45,) * 3, (0.225,) * 3
# A strip of 256 x 12 leaves a map of 8 x 1, on which PyTorchVideo's pool takes two positions.
_SLOWFAST = _GREY, (32, 256, 12), {"head_pool_kernel_sizes": ((8, 7, 1), (32, 7, 1))}
CASES = {  # normalisation, clip shape, and options for the publisher's builder
    "i3d_r50": (_IMAGENET, (24, 33, 38), {}),
    "i3d_r50/pytorchvideo": (_GREY, (10, 256, 12), {"head_pool_kernel_size": (4, 7, 1)}),
    "slowfast_r50": (_IMAGENET, (14, 33, 38), {}),
    "slowfast_r50/pytorchvideo": _SLOWFAST,
    "slowfast_r101": (_IMAGENET, (14, 33, 38), {}),
    "slowfast_r101/pytorchvideo": _SLOWFAST,
    "ircsn_152": (_IMAGENET, (10, 33, 38), {}),
    "r3d_18": (_KINETICS, (10, 21, 18), {}),
    "r2plus1d_18": (_KINETICS, (10, 21, 18), {}),
}


class Answer(NamedTuple):
    shapes: dict
    logits: np.ndarray
    gradient: np.ndarray  # as `sketch` gives it


def seeded_clip(name):
    return np.random.default_rng(1).random((1, *CASES[name][1], 3), np.float32)


def seeded_tensors(shapes):
    """Zero-mean kernels that keep activations in range, and BatchNorm far from the identity."""
    generator, tensors = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        values = generator.random(shape, np.float32) - np.float32(0.5)
        if len(shape) > 1:
            values *= np.float32(np.sqrt(12 / np.prod(shape[1:])))
        elif name.endswith(("weight", "var")):
            values += 1
        tensors[name] = np.asarray(values)
    twins = {name: "fc" + name.removeprefix("head.1") for name in shapes if "head.1" in name}
    return tensors | {name: tensors[twin] for name, twin in twins.items()}


def sketch(gradient):
    """About 20 values of each frame."""
    flat = np.asarray(gradient).reshape(gradient.shape[1], -1)
    return flat[:, :: flat.shape[1] // 20 | 1]


def ask_publisher(name):
    import torch

    from benchmarks.pytorch.publishers import NETWORKS

    (mean, std), _, options = CASES[name]
    network = NETWORKS[name](**options).eval().requires_grad_(False)
    shapes = {key: list(tensor.shape) for key, tensor in network.state_dict().items()}
    network.load_state_dict({key: torch.tensor(x) for key, x in seeded_tensors(shapes).items()})
    clips = torch.tensor(seeded_clip(name), dtype=torch.float64, requires_grad=True)
    normalised = (clips - clips.new_tensor(mean)) / clips.new_tensor(std)
    logits = network.double()(normalised.permute(0, 4, 1, 2, 3))[0]
    logits[CLASS].backward()
    return Answer(shapes, np.float32(logits.tolist()), sketch(clips.grad.float().numpy()))


def recorded(name):
    with np.load(FILE) as file:
        shapes, *arrays = (file[f"{name}:{field}"] for field in Answer._fields)
    return Answer(json.loads(shapes.item()), *arrays)


if __name__ == "__main__":
    arrays = {}
    for name in CASES:
        answer = ask_publisher(name)
        answer = answer._replace(shapes=json.dumps(answer.shapes).encode())
        arrays |= {f"{name}:{field}": value for field, value in answer._asdict().items()}
    np.savez_compressed(FILE, **arrays)
