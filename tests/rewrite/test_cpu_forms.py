"""The CPU forms against JAX's own operations."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

from sva_jax.rewrite import fast
from sva_jax.rewrite.cpu import tiled, tiling, winograd
from sva_jax.rewrite.cpu.window import Window
from tests.toys import relative_error


def convolve(x, kernel, strides=(1, 1, 1), padding="SAME"):
    layout, groups = ("NTHWC", "THWIO", "NTHWC"), x.shape[-1] // kernel.shape[-2]
    return lax.conv_general_dilated(x, kernel, strides, padding, None, None, layout, groups)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


@given(st.integers(2, 5), st.integers(1, 3), st.integers(1, 3))
def test_winograd_matrices_filter_exactly(tile, size, stride):
    inputs, kernel, outputs = winograd.transforms(tile, size, stride)
    x, taps = normal(inputs.shape[1]).astype(float), normal(size, seed=1).astype(float)
    expected = np.correlate(x, taps)[::stride]
    np.testing.assert_allclose(outputs @ ((kernel @ taps) * (inputs @ x)), expected, atol=1e-11)


@st.composite
def tilings(draw):
    channels_in, channels_out = draw(st.sampled_from([(3, 5), (8, 8), (8, 16)]))
    windows, lengths = [], []
    for _ in range(3):
        size, stride = draw(st.sampled_from([(3, 1), (3, 2), (1, 1), (1, 2), (7, 2), (2, 1)]))
        windows.append(Window(size, stride, draw(st.tuples(*[st.integers(0, size - 1)] * 2))))
        lengths.append(draw(st.integers(size, 11)))
    geometry = tiling.Geometry(tuple(lengths), tuple(windows), channels_in, channels_out)
    tiles = [1 if window.size == 1 else draw(st.sampled_from([4, 1, 2, 3])) for window in windows]
    return tiling.Tiling(geometry, tuple(tiles))


def assert_matches_native(chosen, batch):
    lengths, windows, channels_in, channels_out, _ = chosen.geometry
    x = normal(batch, *lengths, channels_in)
    kernel = normal(*(window.size for window in windows), channels_in, channels_out)
    dy = normal(batch, *chosen.geometry.output_lengths, channels_out, seed=1)

    @jax.jit
    def both(x, kernel, dy):
        _, strides, padding = zip(*windows, strict=True)
        y, pull_back = jax.vjp(partial(convolve, strides=strides, padding=padding), x, kernel)
        transformed = tiled.transform_kernel(kernel, chosen)
        return (y, *pull_back(dy)), (
            tiled.convolve(x, transformed, chosen),
            tiled.input_gradient(dy, transformed, chosen),
            tiled.kernel_gradient(x, dy, chosen),
        )

    for expected, actual in zip(*both(x, kernel, dy), strict=True):
        assert relative_error(actual, expected) < 1e-5


@settings(max_examples=12)
@given(tilings(), st.integers(1, 2))
def test_any_tiling_gives_the_native_convolution_and_its_gradients(chosen, batch):
    assert_matches_native(chosen, batch)


@pytest.mark.parametrize(
    ("channels_out", "tiles"), [(8, (5, 4, 2)), (32, (4, 4, 4)), (8, (1, 1, 1))]
)
def test_blocks_that_do_not_divide_the_tiles(monkeypatch, channels_out, tiles):
    monkeypatch.setattr(tiling.Tiling, "block_count", lambda self, batch: 7)
    windows = (Window(3, 1, (0, 2)), Window(3, 1, (1, 1)), Window(3, 1, (1, 0)))
    assert_matches_native(
        tiling.Tiling(tiling.Geometry((9, 10, 11), windows, 8, channels_out), tiles), 2
    )


@pytest.mark.parametrize("window", [Window(1, 2), Window(3, 1, (1, 1))])
def test_tens_of_thousands_of_tiles(window):
    tiles = (1, 1, 1) if window.size == 1 else (2, 2, 1)
    assert_matches_native(tiling.Tiling(tiling.Geometry((16,) * 3, (window,) * 3, 8, 8), tiles), 24)


def test_patches_that_do_not_overlap():
    windows = Window(2, 2, (1, 0)), Window(4, 4), Window(3, 3, (0, 2))
    assert_matches_native(tiling.Tiling(tiling.Geometry((5, 9, 8), windows, 3, 5), (1, 1, 1)), 2)


@pytest.mark.parametrize(
    ("channels", "inputs", "strides"), [(4, 1, (1, 1, 1)), (4, 1, (2, 1, 3)), (64, 8, (1, 2, 1))]
)
def test_depthwise_and_grouped_convolutions_and_their_gradients(channels, inputs, strides):
    x, kernel = normal(2, 6, 5, 7, channels), normal(3, 2, 3, inputs, channels)

    def with_gradients(form, x, kernel):
        y, pull_back = jax.vjp(partial(form, strides=strides), x, kernel)
        return y, *pull_back(normal(*y.shape, seed=1))

    both = (jax.jit(partial(with_gradients, f))(x, kernel) for f in (fast(convolve), convolve))
    assert np.max([*map(relative_error, *both, strict=True)]) < 1e-5


def test_the_barrier_stops_fusion_in_gradients_and_in_stored_programs():
    """The fast forms rely on this, and before jax 0.12 it did not hold."""

    def loops(between):
        gradient = jax.jit(jax.grad(lambda x: jnp.cos(between(jnp.sin(x))).sum()))
        stored = jax.export.deserialize(jax.export.export(gradient)(x := normal(99)).serialize())
        return jax.jit(stored.call).lower(x).compile().as_text().count(" fusion(")

    assert loops(jax.lax.optimization_barrier) >= loops(lambda x: x) + 2


@pytest.mark.slow
def test_jvp_second_derivatives_and_vmap_over_either_operand():
    x, kernel = normal(2, 1, 8, 12, 12, 32), normal(2, 3, 3, 3, 32, 32) / 30

    def derivatives(conv):
        def energy(x, kernel):
            return jnp.sin(conv(x, kernel)).sum()

        gradient = jax.grad(energy, (0, 1))
        return (
            jax.jvp(gradient, (x[0], kernel[0]), (x[1], kernel[1]))[1],
            jax.vmap(gradient, (0, None))(x, kernel[0]),
            jax.vmap(gradient, (None, 0))(x[0], kernel),
        )

    both = (jax.tree.leaves(derivatives(conv)) for conv in (fast(convolve), convolve))
    assert np.max([*map(relative_error, *both, strict=True)]) < 1e-4


@pytest.mark.parametrize(
    ("size", "strides", "padding"),
    [
        ((3, 3, 3), (1, 1, 1), "SAME"),
        ((1, 3, 3), (2, 2, 2), [(0, 0), (1, 1), (1, 1)]),
        ((2, 3, 2), (2, 2, 2), "SAME"),
    ],
)
def test_max_pooling_gives_a_tie_to_the_first(size, strides, padding):
    x = normal(2, 5, 8, 7, 3).round() - 1  # few distinct values, and many below the padding's zero
    pool = partial(nn.max_pool, window_shape=size, strides=strides, padding=padding)
    expected, pull_back = jax.vjp(pool, x)
    # Noise of the size that Winograd's rounding adds must not decide a tie.
    noisy = x * (1 + 5e-7 * normal(*x.shape, seed=1))
    actual, fast_pull_back = jax.vjp(fast(pool), noisy)
    dy = normal(*expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    np.testing.assert_allclose(fast_pull_back(dy)[0], pull_back(dy)[0], atol=1e-5)


def test_a_mask_does_not_make_everything_a_tie():
    x = np.where(normal(2, 8, 3, seed=1) > 0, normal(2, 8, 3), np.float32(-1e9))

    def pooled(x):
        return nn.max_pool(x, (4,), (4,)).sum()

    assert (jax.grad(fast(pooled))(x) == jax.grad(pooled)(x)).all()


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_16_bits_lose_only_their_own_rounding(dtype):
    x, kernel = (one.astype(dtype) for one in (normal(1, 8, 16, 16, 32), normal(3, 3, 3, 32, 32)))

    def with_gradients(form, *operands):
        y, pull_back = jax.vjp(form, *operands)
        return y, *pull_back(normal(*y.shape, seed=1).astype(dtype).astype(y.dtype))

    actual = jax.jit(partial(with_gradients, fast(convolve)))(x, kernel)
    exact = jax.jit(partial(with_gradients, convolve))(np.float32(x), np.float32(kernel))
    assert {one.dtype for one in actual} == {np.dtype(dtype)}
    assert (
        max(map(relative_error, map(np.float32, actual), exact, strict=True)) < jnp.finfo(dtype).eps
    )


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_relu_passes_no_gradient_at_zero(monkeypatch, backend):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    gradient = jax.grad(fast(lambda x: nn.relu(x).sum()))(np.float32([-1, 0, 1]))
    assert gradient.tolist() == [0, 0, 1]
