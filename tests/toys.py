"""Small models and clips whose answers are known."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sva_jax as sva
from sva_jax.engine.classifier import Traits

SHAPE = (6, 4, 4, 3)
WIDE_SHAPE = (4, 16, 16, 3)
KEY = jax.random.key(0)


def slow(*values):
    """A case that the default tests leave out."""
    return pytest.param(*values, marks=pytest.mark.slow)


def _linear(weights, clips):
    return (clips - 0.5).reshape(len(clips), -1) @ weights


def _perceptron(weights, clips):
    return jnp.tanh(_linear(weights[0], clips)) @ weights[1]


def _normal(seed, *shape):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape), jnp.float32)


def linear(seed=0, classes=2):
    return sva.Classifier(_linear, _normal(seed, np.prod(SHAPE), classes))


def perceptron(seed=0):
    return sva.Classifier(_perceptron, (_normal(seed, np.prod(SHAPE), 16) / 3, _normal(1, 16, 5)))


def wide():
    """Has enough pixels that noise gains far less than a gradient does."""
    return sva.Classifier(
        _perceptron, (_normal(0, np.prod(WIDE_SHAPE), 16) / 30, _normal(1, 16, 5))
    )


def _convolutional(weights, clips):
    layout = "NTHWC", "THWIO", "NTHWC"
    x = jax.lax.conv_general_dilated(clips, weights[0], (1, 1, 1), "SAME", None, None, layout)
    return jnp.tanh(x).mean(axis=(1, 2, 3)) @ weights[1]


def convolutional():
    """Takes clips of any size. A frame reaches only its neighbours, so it has a temporal cone."""
    return sva.Classifier(_convolutional, (_normal(0, 3, 3, 3, 3, 32) / 9, _normal(1, 32, 5)))


def wrapped(model, before=lambda clips: clips, after=lambda logits: logits):
    def apply_fn(params, clips):
        return after(model.apply_fn(params, before(clips)))

    return sva.Classifier(apply_fn, model.params)


def vetted(model):
    """Goes without the gradient check and the other routes, which take long to compile."""

    def apply_fn(*inputs):
        return model.apply_fn(*inputs)

    apply_fn.traits = Traits(is_vetted=True)
    return dataclasses.replace(model, apply_fn=apply_fn)


def opaque(model):
    """The same logits and gradient, from a program that shows nothing, as PyTorch's does."""

    def on_host(function, like, *inputs):
        return jax.pure_callback(jax.jit(function), like, *inputs, vmap_method="sequential")

    def forward(clips):
        return model.apply_fn(model.params, clips)

    @jax.custom_vjp
    def call(clips):
        return on_host(forward, jax.eval_shape(forward, clips), clips)

    def backward(clips, slope):
        return (on_host(lambda x, y: jax.vjp(forward, x)[1](y)[0], clips, clips, slope),)

    call.defvjp(lambda clips: (call(clips), clips), backward)
    return sva.Classifier(lambda _, clips: call(clips), ())


def clips(seed=0, batch=3, dtype=np.float32):
    """Includes black and white pixels, where the range binds."""
    values = np.random.default_rng(seed).uniform(-0.1, 1.1, (batch, *SHAPE)).clip(0, 1)
    return (values * 255).round().astype(dtype) if dtype == np.uint8 else values.astype(dtype)


def attack(model, clips, method="mog+pgd", key=KEY, **options):
    """Attacks the model's own predictions."""
    options = {"num_frames": 2, "eps": 8 / 255, **options}
    labels = model(clips, KEY).argmax(-1)
    return sva.search_and_attack(model, clips, labels, key, method=method, **options)


def relative_error(actual, expected):
    actual, expected = (np.asarray(x, np.float64) for x in (actual, expected))
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def reads_videos(model):
    """The same model, with what it takes to evaluate it on `video_folder`."""
    spec = sva.ClipSpec(num_frames=SHAPE[0], stride=1, resize=SHAPE[1], crop=SHAPE[1])
    return dataclasses.replace(model, spec=spec, class_names=tuple("abcde"))


def video_folder(root, count):
    """Class folders of clips that `perceptron()` gets right."""
    videos = clips(batch=count, dtype=np.uint8)
    for index, label in enumerate(perceptron()(videos).argmax(-1)):
        sva.write_clip(root / "abcde"[label] / f"{index}.mkv", videos[index])
    return root


def records(*folders):
    lines = [
        line
        for f in folders
        for p in f.glob("records*.jsonl")
        for line in p.read_text().splitlines()
    ]
    return sorted(
        map(json.loads, lines), key=lambda r: (r["video"], r["method"], r["num_frames"], r["eps"])
    )


def with_noise(videos, root):
    """A `video_folder` again, with the same names and other pixels."""
    for path in videos.glob("*/*.mkv"):
        clip = sva.read_clip(path, reads_videos(linear()).spec)
        sva.write_clip(root / path.relative_to(videos), clip ^ clips(1, 1, np.uint8)[0] // 8)
    return root
