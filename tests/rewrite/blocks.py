"""Pieces of plain JAX models, and a seeded way to chain them. None uses the project's code.

A block maps (1, T, H, W, C) to the same form. It draws its settings and weights from `rng`, so the
same seed gives the same model on every trace.
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def pick(rng, *options):
    return options[rng.integers(len(options))]


def weights(rng, *shape):
    return jnp.asarray(rng.normal(size=shape) / np.sqrt(np.prod(shape[:-1])))


def dense(rng, x, features=None):
    return x @ weights(rng, x.shape[-1], features or x.shape[-1])


def windows(rng, lengths):
    """Sizes, strides and lopsided padding that leave most of each axis."""
    sizes = [min(length, pick(rng, 1, 2, 3, 3)) for length in lengths]
    strides = [pick(rng, 1, 1, 2) if length > 3 else 1 for length in lengths]
    return sizes, strides, [tuple(rng.integers(size, size=2).tolist()) for size in sizes]


def convolve(rng, x, groups=1, **dilations):
    """On (B, ..., C), through a layout that is drawn too."""
    sizes, strides, padding = windows(rng, x.shape[1:-1])
    padding = [(before + pick(rng, 0, 0, 0, 2), after) for before, after in padding]
    if "rhs_dilation" in dilations:
        padding = [(size, size) for size in sizes]
    if "lhs_dilation" in dilations:
        strides = [1] * len(sizes)
    kernel = weights(
        rng, *sizes, x.shape[-1] // groups, groups * pick(rng, 1, 2) * (1 + 3 // groups)
    )
    space = "THW"[-len(sizes) :]
    plain = f"N{space}C", f"{space}IO", f"N{space}C"
    layout = ["".join(rng.permutation([*axes])) if rng.random() < 0.4 else axes for axes in plain]
    x, kernel = (jnp.einsum(f"{plain[n]}->{layout[n]}", one) for n, one in enumerate((x, kernel)))
    options = {"dimension_numbers": tuple(layout), "feature_group_count": groups, **dilations}
    y = lax.conv_general_dilated(x, kernel, strides, padding, **options)
    return jnp.einsum(f"{layout[2]}->{plain[2]}", y)


def same_convolution(x, kernel):
    layout = "NTHWC", "THWIO", "NTHWC"
    return lax.conv_general_dilated(x, kernel, (1, 1, 1), "SAME", dimension_numbers=layout)


def attention(rng, tokens):
    q, k, v = (dense(rng, tokens, 4).reshape(*tokens.shape[:-1], 2, 2) for _ in range(3))
    mixed = nn.dot_product_attention(q, k, v).reshape(*tokens.shape[:-1], 4)
    return tokens + dense(rng, mixed, tokens.shape[-1])


def conv_3d(rng, x):
    return nn.relu(convolve(rng, x) + 0.1)


def conv_grouped(rng, x):
    return convolve(rng, dense(rng, x, 4), groups=pick(rng, 2, 4))


def conv_dilated(rng, x):
    return convolve(rng, x, rhs_dilation=(2, 1, 2))


def conv_transposed(rng, x):
    return convolve(rng, x, lhs_dilation=(1, 2, 1))


def conv_per_frame(rng, x):
    if rng.random() < 0.5:
        return convolve(rng, x[0])[None]
    return jax.vmap(partial(convolve, rng), 1, 1)(x)


def conv_over_time(rng, x):
    _, _, height, width, _ = x.shape
    y = convolve(rng, jnp.moveaxis(x[0], 0, 2).reshape(height * width, -1, x.shape[-1]))
    return jnp.moveaxis(y.reshape(height, width, *y.shape[1:]), 2, 0)[None]


def residual(rng, x):
    return x + same_convolution(nn.gelu(x), weights(rng, 3, 1, 3, x.shape[-1], x.shape[-1]))


def pool(rng, x):
    sizes, strides, padding = windows(rng, x.shape[1:-1])
    return pick(rng, nn.max_pool, nn.avg_pool)(x, tuple(sizes), tuple(strides), padding)


def pool_channels_first(rng, x):
    sizes, strides, padding = windows(rng, x.shape[1:-1])
    y = lax.reduce_window(
        jnp.moveaxis(x[0], -1, 0), -np.inf, lax.max, (1, *sizes), (1, *strides), [(0, 0), *padding]
    )
    return jnp.moveaxis(y, 0, -1)[None]


def norm_per_frame(rng, x):
    return jax.nn.standardize(x, axis=pick(rng, -1, (2, 3, 4)), epsilon=0.1)


def positions(rng, x):
    mask = rng.random((1, x.shape[1], 1, 1, 1)) < 0.8
    return jnp.where(mask, x + weights(rng, *x.shape), 0.5)


def resize(rng, x):
    size = (*x.shape[:2], 5, 4, x.shape[-1])
    return jax.image.resize(x, size, pick(rng, "bilinear", "nearest"))


def attention_in_a_frame(rng, x):
    tokens = x.reshape(x.shape[1], -1, x.shape[-1])
    first = jnp.tile(weights(rng, 1, 1, x.shape[-1]), (len(tokens), 1, 1))
    return attention(rng, jnp.concatenate([first, tokens], axis=1))[:, 1:].reshape(x.shape)


def attention_in_a_window(rng, x):
    x = x[:, : x.shape[1] // 2 * 2]
    return x + attention(rng, x.reshape(x.shape[1] // 2, -1, x.shape[-1])).reshape(x.shape)


def tokens(rng, x):
    """Time shares an axis with space, before or after it."""
    order = pick(rng, (0, 1, 2, 3, 4), (0, 2, 1, 3, 4), (0, 3, 2, 1, 4))
    y = x.transpose(order)
    flat = y.reshape(1, -1, x.shape[-1])
    flat = jnp.tanh(dense(rng, flat) + weights(rng, *flat.shape))
    return flat.reshape(y.shape).transpose(order)


def shift_by_padding(rng, x):
    early, late, rest = jnp.split(dense(rng, x, 4), [1, 2], axis=-1)
    early = jnp.pad(early[:, 1:], [(0, 0), (0, 1), (0, 0), (0, 0), (0, 0)])
    late = jnp.concatenate([jnp.zeros_like(late[:, :1]), late[:, :-1]], axis=1)
    return jnp.concatenate([early, late, rest], axis=-1)


def shift_by_updating(rng, x):
    y = jnp.zeros_like(x).at[:, 1:, ..., :1].set(x[:, :-1, ..., :1]).at[..., 1:].add(x[..., 1:])
    return lax.dynamic_update_slice_in_dim(y, lax.dynamic_slice_in_dim(x, 3, 2, 1), 1, 1)


def smooth(rng, x):
    mode = pick(rng, "edge", "reflect", "constant")
    padded = jnp.pad(x, [(0, 0), (2, 1), (0, 0), (0, 0), (0, 0)], mode)
    return padded[:, 3:] - 0.5 * padded[:, :-3]


def resample(rng, x):
    length = x.shape[1]
    return pick(
        rng,
        lambda: x[:, np.sort(rng.integers(length, size=length))],
        lambda: x[:, jnp.linspace(0, length - 1, length - 2).astype(int)],
        lambda: x[:, ::-1],
        lambda: x + jnp.roll(x, (2, 0), axis=(1, 2)),
        lambda: jnp.take(x, jnp.arange(length) + 1, axis=1, mode="clip"),
        lambda: x[:, np.arange(length - 1)[:, None] + np.arange(2)].mean(axis=2),
        lambda: x[:, 1::2],
        lambda: x.repeat(2, axis=1),
        lambda: jnp.concatenate(jnp.split(x, [2], axis=1), axis=1),
        lambda: lax.pad(x, 0.5, [(0, 0, 0), (-1, 2, 1), (0, 1, 0), (0, 0, 0), (0, 0, 0)]),
    )()


def stacked(rng, x):
    axis = pick(rng, 0, 2)
    both = jnp.stack([x, jnp.cumsum(jnp.sort(x, axis=2), axis=3)], axis)
    return jnp.add(*jnp.unstack(jnp.sin(both), axis=axis))


def looked_up(rng, x):
    by_rank = jnp.take_along_axis(x, jnp.argsort(x, axis=2), axis=2)
    return by_rank * lax.top_k(x, 1)[0] + weights(rng, 3, 1)[(x > 0).astype(int), 0]


def infinite_on_the_way(rng, x):
    return jnp.exp(jnp.where(x > 0.3, -x, -np.inf)[:, 1:])


def layers_scanned(rng, x):
    def layer(x, kernel):
        return x + nn.relu(same_convolution(x, kernel)), None

    kernels = weights(rng, 2, pick(rng, 1, 2), 2, 1, x.shape[-1], x.shape[-1])
    layer = pick(rng, layer, jax.checkpoint(layer), jax.jit(layer))
    return lax.scan(layer, x, kernels, reverse=pick(rng, True, False))[0]


def frames_mapped(rng, x):
    return lax.map(lambda frame: convolve(rng, frame[None])[0], x[0])[None]


def own_forward_rule(rng, x):
    """Named as JAX's own, and with the same value."""

    @jax.custom_jvp
    def relu(x):
        return jnp.maximum(x, 0)

    relu.defjvps(lambda dx, y, x: dx * nn.sigmoid(x + y))
    return relu(x) + nn.softplus(x)


def own_backward_rule(rng, x):
    kernel = weights(rng, 1, 1, 2, x.shape[-1], x.shape[-1])
    function = jax.custom_vjp(same_convolution)
    function.defvjp(
        lambda x, kernel: (function(x, kernel), (x, kernel)),
        lambda kept, dy: (same_convolution(dy, kept[1]) * jnp.cos(kept[0]), None),
    )
    return function(x, kernel)


def backward_rule_over_time(rng, x):
    function = jax.custom_vjp(jnp.sin)
    function.defvjp(lambda x: (jnp.sin(x), None), lambda _, dy: (dy - dy.mean(axis=1)[:, None],))
    return function(x)


def norm_over_time(rng, x):
    return jax.nn.standardize(x, axis=(1, 2, 3), epsilon=0.1)


def attention_over_time(rng, x):
    histories = jnp.moveaxis(x[0], 0, 2)
    return jnp.moveaxis(attention(rng, histories), 2, 0)[None]


def running_sum(rng, x):
    return jnp.roll(jnp.cumsum(x, axis=1), 1, axis=1) / x.shape[1] - x[:, :1]


def steps_by_value(rng, x):
    return x[:, jnp.argsort(x.sum(axis=(0, 2, 3, 4)), stable=True)]


def branch(rng, x):
    kernel = weights(rng, 2, 1, 1, x.shape[-1], x.shape[-1])
    return lax.cond(x.std() > 0, lambda: same_convolution(x, kernel), lambda: x)


# After these an edit is still confined in time.
LOCAL = [
    conv_3d, conv_grouped, conv_dilated, conv_transposed, conv_per_frame, conv_over_time, residual,
    pool, pool_channels_first, norm_per_frame, positions, resize, attention_in_a_frame,
    attention_in_a_window, tokens, shift_by_padding, shift_by_updating, smooth, resample, stacked,
    looked_up, infinite_on_the_way, layers_scanned, frames_mapped, own_forward_rule,
    own_backward_rule,
]  # fmt: skip
GLOBAL = [
    backward_rule_over_time, norm_over_time, attention_over_time, running_sum, steps_by_value,
    branch,
]  # fmt: skip


def mean_head(rng, x):
    return dense(rng, jnp.sin(x).mean(axis=(1, 2, 3)), 3)


def token_head(rng, x):
    flat = (x + weights(rng, *x.shape)).reshape(1, -1, x.shape[-1])
    return dense(rng, jnp.sin(flat).mean(axis=1) + nn.logsumexp(flat, axis=1), 3)


def flat_head(rng, x):
    return dense(rng, x.reshape(1, -1), 3)


def recurrent_head(rng, x):
    def step(state, features):
        return jnp.tanh(dense(rng, state) + features), None

    return lax.scan(step, jnp.zeros((1, 3)), dense(rng, x.mean(axis=(2, 3)), 3).swapaxes(0, 1))[0]


def convolving_recurrent_head(rng, x):
    def step(state, frame):
        features = dense(rng, jnp.sin(convolve(rng, frame)).mean(axis=(1, 2)), 3)
        return jnp.tanh(dense(rng, state) + features), state + frame.mean()

    last, states = lax.scan(step, jnp.zeros((1, 3)), x.swapaxes(0, 1), reverse=True)
    return last + states.mean(axis=0)


HEADS = [mean_head, token_head, flat_head, recurrent_head, convolving_recurrent_head]


def chain(blocks, seed):
    """A function from one clip to its logits."""

    def model(clip):
        rng, x = np.random.default_rng(seed), clip[None]
        for block in blocks:
            x = block(rng, x)
        return x[0]

    return model


def random_blocks(seed):
    rng = np.random.default_rng(seed)
    body = [pick(rng, *LOCAL, *GLOBAL) for _ in range(rng.integers(2, 5))]
    return [pick(rng, *LOCAL), *body, pick(rng, *HEADS)]
