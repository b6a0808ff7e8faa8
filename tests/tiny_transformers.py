"""Tiny seeded models in transformers' layout, and what its own classes answer on them.

`python -m tests.tiny_transformers` records the answers again. That needs the benchmark extra.
"""

import json
import tempfile
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy

from sva_jax.models.vocabulary import letter_tokenizer

ANSWERS = Path(__file__).parent / "data/transformers_answers.npz"
NAMES = ["archery", "playing cello", "yoga"]
PROCESSOR = {
    "size": 10,
    "crop_size": 8,
    "image_mean": [0.4, 0.5, 0.6],
    "image_std": [0.2, 0.3, 0.4],
}
CLIP = np.random.default_rng(0).random((1, 4, 8, 8, 3), np.float32)

_STACK = {
    "hidden_size": 12,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 20,
}
_VIDEO = {**_STACK, "num_frames": 4, "image_size": 8, "patch_size": 4}
_LABELS = {"id2label": dict(enumerate(NAMES))}
_INTEGRATION = {"mit_hidden_size": 8, "mit_intermediate_size": 10, "mit_num_attention_heads": 4}
CONFIGS = {
    "videomae": {"model_type": "videomae", **_VIDEO, **_LABELS},
    "videomae, first token": {
        **{"model_type": "videomae", **_VIDEO, **_LABELS, "num_hidden_layers": 1},
        **{"use_mean_pooling": False, "qkv_bias": False, "hidden_act": "gelu_new"},
    },
    "timesformer": {"model_type": "timesformer", **_VIDEO, **_LABELS},
    "xclip": {
        **{"model_type": "xclip", "projection_dim": 8, "prompt_num_attention_heads": 2, **_LABELS},
        "vision_config": {**_VIDEO, **_INTEGRATION},
        "text_config": {**_STACK, "num_hidden_layers": 1, "vocab_size": 130},
    },
}


@cache
def recorded(name):
    """The tensors' shapes, the logits of CLIP, and the first logit's gradient."""
    with np.load(ANSWERS) as file:
        shapes = json.loads(file[f"{name}/shapes"].tobytes())
        return shapes, file[f"{name}/logits"], file[f"{name}/gradient"]


def tensors(shapes):
    def seeded(name, shape):
        noise = np.random.default_rng(zlib.crc32(name.encode())).normal(0, 0.3, shape)
        return np.array(noise + ("norm" in name and name.endswith("weight")), np.float32)

    return {name: seeded(name, shape) for name, shape in shapes.items()}


def write_folder(folder, name, shapes=None, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIGS[name] | changes))
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    (folder / "tokenizer.json").write_text(letter_tokenizer(130))
    (folder / "README.md").write_text("---\nlicense: cc-by-4.0\n---\nA model.")
    content = tensors(shapes or recorded(name)[0])
    safetensors.numpy.save_file(content, folder / "model.safetensors", {"format": "pt"})
    return folder


def ask_transformers(name, folder):
    import torch
    import transformers

    from benchmarks.pytorch.transformers import NamedClasses

    config = transformers.AutoConfig.for_model(**CONFIGS[name])
    kind = (
        transformers.AutoModel if name == "xclip" else transformers.AutoModelForVideoClassification
    )
    shapes = {key: list(x.shape) for key, x in kind.from_config(config).state_dict().items()}
    module = kind.from_pretrained(write_folder(folder, name, shapes))
    if name == "xclip":
        rows = [torch.tensor([128, *text.encode(), 129]) for text in NAMES]
        module = NamedClasses(module, torch.nn.utils.rnn.pad_sequence(rows, batch_first=True))
    clip = torch.tensor(CLIP, requires_grad=True)
    mean, std = (torch.tensor(PROCESSOR[key]) for key in ("image_mean", "image_std"))
    output = module(((clip - mean) / std).movedim(-1, 2))
    logits = getattr(output, "logits", output)
    logits[0, 0].backward()
    return shapes, logits.detach().numpy(), clip.grad.numpy()


if __name__ == "__main__":
    answers = {}
    for name in CONFIGS:
        with tempfile.TemporaryDirectory() as folder:
            shapes, logits, gradient = ask_transformers(name, Path(folder))
        answers[f"{name}/shapes"] = np.frombuffer(json.dumps(shapes).encode(), np.uint8)
        answers |= {f"{name}/logits": logits, f"{name}/gradient": gradient}
    np.savez_compressed(ANSWERS, **answers)
