"""X-CLIP (Ni et al., ECCV 2022): CLIP on each frame, with messages between the frames.

A class is the embedding of its name. `TextTower` makes those once, and they are the head's kernel.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from sva_jax.models.networks.backbone import Backbone
from sva_jax.models.networks.transformer import (
    Attention,
    Linear,
    Stack,
    after,
    blocks,
    layer_norm,
    learned,
    patches,
)
from sva_jax.rewrite.hints import confined, settled

_LIKELIEST = 16
_VISION = Stack(activation="quick_gelu")
_TEXT = _VISION._replace(width=512, heads=8, mlp_width=2048)
_INTEGRATION = _TEXT._replace(depth=1)
_PROMPTS = _TEXT._replace(depth=2, has_bias=False)


class TextTower(nn.Module):
    sizes: Stack
    words: int
    longest: int
    features: int

    @nn.compact
    def __call__(self, tokens: Array) -> Array:
        """One embedding for each row. A text ends at its highest token, whatever comes after."""
        x = learned(self, "words", self.words, self.sizes.width)[tokens]
        x += learned(self, "places", self.longest, self.sizes.width)[: tokens.shape[1]]
        for block in blocks(self.sizes, jnp.float32, is_causal=True):
            x = block(x)
        x = layer_norm(self.sizes.epsilon, "norm")(x[jnp.arange(len(x)), tokens.argmax(axis=1)])
        return Linear(self.features, jnp.float32, False, name="projection")(x)


class Classes(nn.Module):
    """The names' embeddings, and an offset for each class that only fine-tuning moves from 0."""

    count: int

    @nn.compact
    def __call__(self, width: int) -> Any:
        return learned(self, "kernel", width, self.count).T, learned(self, "bias", self.count)


class XCLIP(Backbone):
    frames: int = 8
    crop: int = 224
    patch: int = 32
    encoder: Stack = _VISION
    integration: Stack = _INTEGRATION
    prompts: Stack = _PROMPTS
    text: Stack = _TEXT
    words: int = 49408
    longest_text: int = 77
    is_sketch: bool = False

    @nn.nowrap
    def text_tower(self) -> TextTower:
        return TextTower(self.text, self.words, self.longest_text, self.prompts.width, parent=None)

    def logits(self, x: Array, train: bool) -> Array:
        tokens = self._encode_frames(x)
        names, offsets = Classes(self.num_classes, name="head")(self.prompts.width)
        video = _unit(self._integrate(tokens[:, :, 0]))
        scale, prompt = jnp.exp(learned(self, "log_scale")), self._prompter(tokens[:, :, 1:])
        names = jnp.broadcast_to(names, (len(x), *names.shape))

        def similarities(classes: Array) -> Array:
            return scale * (_unit(classes) * video[:, None]).sum(-1)

        if not self.is_sketch or self.num_classes <= _LIKELIEST:
            return similarities(prompt(names)) + offsets
        # The same logits, but a sketch prompts only the clean clip's likeliest classes anew.
        logits = similarities(settled(prompt(names)))
        rows, likeliest = jnp.arange(len(x))[:, None], lax.top_k(settled(logits), _LIKELIEST)[1]
        prompted = similarities(prompt(names[rows, likeliest]))
        return logits.at[rows, likeliest].set(prompted) + offsets

    @nn.nowrap
    def _encode_frames(self, x: Array) -> Array:
        """The cross-frame communication transformer. It gives (B, T, 1 + patches, width)."""
        sizes, linear = self.encoder, partial(Linear, self.encoder.width, self.dtype)
        x = patches(x, (self.frames, self.crop), self.patch)[:, :, :, 0]
        x = after(learned(self, "class_token", sizes.width), linear(False, 3, name="patches")(x))
        x = layer_norm(sizes.epsilon, "first_norm")(x + learned(self, "places", *x.shape[2:]))
        for n, block in enumerate(blocks(sizes, self.dtype)):
            messages = linear(name=f"message{n}")(x[:, :, 0])
            messages += Attention(sizes, self.dtype, name=f"exchange{n}")(messages)
            x = block.attend(jnp.concatenate([x, confined(messages)[:, :, None]], axis=2))
            x = block.feed_forward(x[:, :, :-1])
        return x

    @nn.nowrap
    def _integrate(self, frames: Array) -> Array:
        """The multi-frame integration transformer: from a token a frame to one for the clip."""
        frames = layer_norm(self.encoder.epsilon, "last_norm")(frames)
        frames = Linear(self.prompts.width, self.dtype, False, name="projection")(frames)
        x = frames + learned(self, "times", *frames.shape[1:])
        for block in blocks(self.integration, self.dtype, "integration"):
            x = block(x)
        return (x + frames).mean(axis=1)

    @nn.nowrap
    def _prompter(self, patches: Array) -> Callable[[Array], Array]:
        """Gives classes' embeddings what they gain from looking at this clip."""
        width, epsilon = self.prompts.width, self.encoder.epsilon
        scene = layer_norm(epsilon, "patch_norm")(patches).mean(axis=1)
        scene = Linear(width, self.dtype, False, name="patch_projection")(scene)
        scene = layer_norm(epsilon, "scene_norm")(scene)
        layers = blocks(self.prompts, self.dtype, "prompt")
        weight = learned(self, "prompt_weight", width)

        def prompt(names: Array) -> Array:
            return names + weight * reduce(lambda x, block: block(x, scene), layers, names)

        return prompt


def _unit(x: Array) -> Array:
    return x / jnp.linalg.norm(x, axis=-1, keepdims=True)
