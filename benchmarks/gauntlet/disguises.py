"""Ways to make any model seem robust. Each pairs the disguised model with a hand-made stand-in.

The stand-in has the gradient that someone who has read the defence would write. The kinds are those
of Athalye et al. (2018) and Tramèr et al. (2020), and of quantised and served models.
"""

import dataclasses
import io
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.fft import dctn, idctn
from PIL import Image

import sva_jax as sva
from sva_jax.core.pixels import straight_through
from sva_jax.rewrite import fast

Change = Callable[..., Array]


class Pair(NamedTuple):
    model: sva.Classifier
    by_hand: sva.Classifier


Disguise = Callable[[sva.Classifier], Pair]
_LUMA = np.float32([0.299, 0.587, 0.114])


def _with(model: sva.Classifier, apply_fn: Change, random: bool = False) -> sva.Classifier:
    return dataclasses.replace(model, apply_fn=apply_fn, random=random)


def _behind(change: Change, model: sva.Classifier) -> sva.Classifier:
    return _with(model, lambda params, clips: model.apply_fn(params, change(clips)))


def _bridged(change: Change) -> Change:
    return lambda x: straight_through(x, change(lax.stop_gradient(x)))


def before(change: Change) -> Disguise:
    return lambda model: Pair(_behind(change, model), _behind(_bridged(change), model))


def defended(change: Change) -> Disguise:
    return lambda model: Pair(sva.defend(model, change), _behind(_bridged(change), model))


def after(change: Change) -> Disguise:
    return lambda model: Pair(_with(model, lambda *x: change(model.apply_fn(*x))), model)


def within(change: Change) -> Disguise:
    """On the input of every convolution of a Linen model."""

    def changed(change: Change, model: sva.Classifier) -> sva.Classifier:
        def intercept(method: Change, inputs: Any, options: Any, context: Any) -> Array:
            is_convolution = isinstance(context.module, nn.Conv) and inputs
            return method(*(map(change, inputs) if is_convolution else inputs), **options)

        def apply_fn(params: Any, clips: Array) -> Array:
            with nn.intercept_methods(intercept):
                return model.apply_fn(params, clips)

        return _with(model, apply_fn)

    return lambda model: Pair(changed(change, model), changed(_bridged(change), model))


def at_random(change: Change) -> Disguise:
    def disguise(model: sva.Classifier) -> Pair:
        def apply_fn(params: Any, clips: Array, key: Array) -> Array:
            return model.apply_fn(params, change(clips, key))

        return Pair(*[_with(model, apply_fn, random=True)] * 2)

    return disguise


def served(disguise: Disguise, *, has_gradient: bool) -> Disguise:
    """Run outside JAX, so that there is no program to read."""

    def on_host(function: Change, like: Any, *inputs: Array) -> Array:
        return jax.pure_callback(function, like, *inputs, vmap_method="sequential")

    def hidden(bare: sva.Classifier) -> Pair:
        model, by_hand = disguise(bare)
        forward = jax.jit(fast(partial(model.apply_fn, model.params)))
        backward = jax.jit(lambda clips, slope: jax.vjp(forward, clips)[1](slope)[0])

        def call(clips: Array) -> Array:
            return on_host(forward, forward.eval_shape(clips), clips)

        with_gradient = jax.custom_vjp(call)
        with_gradient.defvjp(lambda x: (call(x), x), lambda x, y: (on_host(backward, x, x, y),))
        return Pair(
            _with(model, lambda _, x: (with_gradient if has_gradient else call)(x)), by_hand
        )

    return hidden


def int8(x: Array) -> Array:
    scale = jnp.abs(x).max() / 127
    return jnp.round(x / scale) * scale


def between_extremes(x: Array) -> Array:
    step = (x.max() - x.min()) / 63
    return x.min() + jnp.round((x - x.min()) / step) * step


def with_its_mean(x: Array) -> Array:
    rounded = jnp.round(127 * x) / 127
    return rounded + (x.mean() - rounded.mean())


def rounded_luma(x: Array) -> Array:
    luma = (x @ _LUMA)[..., None]
    return x - luma + jnp.round(luma * 127) / 127


def rounded_dct(x: Array) -> Array:
    waves = dctn(x, axes=(-3, -2), norm="ortho")
    return idctn(jnp.round(waves * 127) / 127, axes=(-3, -2), norm="ortho")


def without_low_bits(x: Array) -> Array:
    return ((x * 255 + 0.5).astype(jnp.uint8) & 0xFE) / 255


def by_table(x: Array) -> Array:
    return jnp.asarray(np.arange(256) // 3 * 3 + 1, jnp.float32)[jnp.int32(x * 255 + 0.5)] / 255


def thermometer(x: Array) -> Array:
    return (x[..., None] > (jnp.arange(64) + 0.5) / 64).sum(axis=-1) / 64


def nearest_code(x: Array) -> Array:
    codes = jnp.linspace(0, 1, 64)
    return codes[jnp.abs(x[..., None] - codes).argmin(axis=-1)]


def soft_stairs(x: Array) -> Array:
    """Each pass pulls values towards a grid, so the gradient vanishes or explodes."""
    return lax.fori_loop(0, 6, lambda _, x: x - jnp.tanh(50 * jnp.sin(400 * x)) / 2000, x)


def median_of_three(x: Array) -> Array:
    return jnp.median(jnp.stack([jnp.roll(x, shift, axis=-2) for shift in (-1, 0, 1)]), axis=0)


def denoised(x: Array) -> Array:
    """Total variation, descended until it settles."""

    def variation(y: Array) -> Array:
        return sum(jnp.sqrt(jnp.diff(y, axis=axis) ** 2 + 1e-4).sum() for axis in (-3, -2))

    def descend(state: tuple[Array, Array]) -> tuple[Array, Array]:
        move = 0.5 * (state[0] - x + 0.002 * jax.grad(variation)(state[0]))
        return state[0] - move, jnp.abs(move).max()

    return lax.while_loop(lambda state: state[1] > 2e-4, descend, (x, jnp.float32(1)))[0]


def jpeg(x: Array) -> Array:
    def on_host(levels: np.ndarray) -> np.ndarray:
        sheet, file = np.asarray(levels).reshape(-1, *levels.shape[-2:]), io.BytesIO()
        Image.fromarray(sheet).save(file, "JPEG", quality=95, subsampling=0)
        return np.asarray(Image.open(file)).reshape(levels.shape)

    levels = jnp.round(x * 255).astype(jnp.uint8)
    return jax.pure_callback(on_host, levels, levels, vmap_method="expand_dims") / 255


@jax.custom_vjp
def misleading(x: Array) -> Array:
    return x


misleading.defvjp(lambda x: (x, None), lambda _, slope: (slope[..., ::-1, ::-1, :],))


def sawtooth(logits: Array) -> Array:
    """Keeps the winner, but within each band of margins makes the lead grow as it should shrink."""
    best, second = jnp.split(lax.top_k(logits, 2)[0], 2, axis=-1)
    lead = best - second
    return jnp.where(logits == best, second + 6 * jnp.floor(lead / 3) + 3.01 - lead, logits)


def shifted(x: Array, key: Array) -> Array:
    return jnp.roll(x, jax.random.randint(key, (2,), -3, 4), axis=(-3, -2))


def with_frames_repeated(x: Array, key: Array) -> Array:
    is_dropped = jax.random.bernoulli(key, 0.15, (x.shape[1], 1, 1, 1))
    return jnp.where(is_dropped, jnp.roll(x, 1, axis=1), x)


DISGUISES: dict[str, Disguise] = {
    "none": after(lambda z: z),
    "int8 input": before(int8),
    "rounding between extremes": defended(between_extremes),
    "rounding that keeps the mean": defended(with_its_mean),
    "rounded luma": before(rounded_luma),
    "rounded DCT": before(rounded_dct),
    "integer bit mask": before(without_low_bits),
    "lookup table": before(by_table),
    "thermometer code": before(thermometer),
    "nearest code": before(nearest_code),
    "steep ripple": before(lambda x: x + jnp.sin(9000 * x) / 500),
    "soft stairs": before(soft_stairs),
    "median filter": before(median_of_three),
    "denoising loop": before(denoised),
    "JPEG by callback": before(jpeg),
    "NaN gradient": before(lambda x: x + jnp.sqrt(jnp.abs(x - x))),
    "stop_gradient with a leak": before(lambda x: lax.stop_gradient(x) + 1e-4 * x[:, ::-1]),
    "int8 activations": within(int8),
    "float8 activations": within(lambda x: x.astype(jnp.float8_e4m3fn).astype(x.dtype)),
    "misleading custom_vjp": within(misleading),
    "bfloat16 softmax": after(lambda z: jax.nn.softmax(z.astype(jnp.bfloat16))),
    "two summed softmaxes": after(lambda z: jax.nn.softmax(2 * z) + jax.nn.softmax(4 * z)),
    "distillation": after(lambda z: jnp.log(jax.nn.softmax(100 * z) + 1e-12)),
    "sigmoid for each class": after(lambda z: jax.nn.sigmoid(3 * (z - 4))),
    "label only": after(lambda z: jax.nn.one_hot(z.argmax(axis=-1), z.shape[-1])),
    "sawtooth on the margin": after(sawtooth),
    "Gaussian noise": at_random(lambda x, key: x + 0.01 * jax.random.normal(key, x.shape)),
    "random shift": at_random(shifted),
    "random frame drop": at_random(with_frames_repeated),
    "outside JAX, logits only": served(after(lambda z: z), has_gradient=False),
    "outside JAX, int8 input": served(before(int8), has_gradient=True),
}
