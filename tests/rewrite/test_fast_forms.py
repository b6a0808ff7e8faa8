"""The fast layers and the temporal cone against the plain form.

Whole networks are compared in float64. In float32, rounding flips a few ReLUs in any two
implementations, and that hides what these tests look for.
"""

from functools import partial

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.engine.chunks import choose_chunks
from sva_jax.models import layers
from sva_jax.models.layers import convolve_natively
from sva_jax.rewrite.cpu import plan, tiled, winograd
from sva_jax.rewrite.cpu.barrier import barrier
from sva_jax.rewrite.cpu.convolution import convolve
from sva_jax.rewrite.cpu.window import Window, make_windows
from tests import toys
from tests.toys import KEY, relative_error


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


@given(st.integers(2, 5), st.integers(1, 3), st.integers(1, 3))
def test_winograd_matrices_filter_exactly(tile, size, stride):
    inputs, kernel, outputs = winograd.transforms(tile, size, stride)
    x, taps = normal(inputs.shape[1]).astype(float), normal(size, seed=1).astype(float)
    expected = np.correlate(x, taps)[::stride]
    np.testing.assert_allclose(outputs @ ((kernel @ taps) * (inputs @ x)), expected, atol=1e-11)


@st.composite
def plans(draw):
    channels_in, channels_out = draw(st.sampled_from([(3, 5), (8, 8), (8, 16)]))
    windows, lengths = [], []
    for _ in range(3):
        size, stride = draw(st.sampled_from([(3, 1), (3, 2), (1, 1), (1, 2), (7, 2), (2, 1)]))
        windows.append(Window(size, stride, draw(st.tuples(*[st.integers(0, size - 1)] * 2))))
        lengths.append(draw(st.integers(size, 11)))
    geometry = plan.Geometry(tuple(lengths), tuple(windows), channels_in, channels_out)
    tiles = [1 if window.size == 1 else draw(st.sampled_from([4, 1, 2, 3])) for window in windows]
    return plan.Plan(geometry, tuple(tiles))


def assert_matches_native(chosen, batch):
    lengths, windows, channels_in, channels_out, _ = chosen.geometry
    x = normal(batch, *lengths, channels_in)
    kernel = normal(*(window.size for window in windows), channels_in, channels_out)
    dy = normal(batch, *chosen.geometry.output_lengths, channels_out, seed=1)

    @jax.jit
    def both(x, kernel, dy):
        y, pull_back = jax.vjp(lambda x, kernel: convolve_natively(x, kernel, windows), x, kernel)
        transformed = tiled.transform_kernel(kernel, chosen)
        return (y, *pull_back(dy)), (
            tiled.convolve(x, transformed, chosen),
            tiled.input_gradient(dy, transformed, chosen),
            tiled.kernel_gradient(x, dy, chosen),
        )

    for expected, actual in zip(*both(x, kernel, dy), strict=True):
        assert relative_error(actual, expected) < 1e-5


@settings(max_examples=12)
@given(plans(), st.integers(1, 2))
def test_any_plan_gives_the_native_convolution_and_its_gradients(chosen, batch):
    assert_matches_native(chosen, batch)


@pytest.mark.parametrize(
    ("channels_out", "tiles"), [(8, (5, 4, 2)), (32, (4, 4, 4)), (8, (1, 1, 1))]
)
def test_blocks_that_do_not_divide_the_tiles(monkeypatch, channels_out, tiles):
    monkeypatch.setattr(plan.Plan, "block_count", lambda self, batch: 7)
    windows = (Window(3, 1, (0, 2)), Window(3, 1, (1, 1)), Window(3, 1, (1, 0)))
    assert_matches_native(plan.Plan(plan.Geometry((9, 10, 11), windows, 8, channels_out), tiles), 2)


@pytest.mark.parametrize("window", [Window(1, 2), Window(3, 1, (1, 1))])
def test_tens_of_thousands_of_tiles(window):
    tiles = (1, 1, 1) if window.size == 1 else (2, 2, 1)
    assert_matches_native(plan.Plan(plan.Geometry((16,) * 3, (window,) * 3, 8, 8), tiles), 24)


@pytest.mark.parametrize(("strides", "padding"), [((1, 1, 1), "SYMMETRIC"), ((2, 1, 3), "SAME")])
def test_a_depthwise_convolution_and_its_gradients(strides, padding):
    x, kernel = normal(2, 6, 5, 7, 4), normal(3, 2, 3, 1, 4)
    windows = make_windows(x.shape[1:-1], kernel.shape[:3], strides, padding)

    def with_gradients(form, x, kernel):
        y, pull_back = jax.vjp(lambda x, kernel: form(x, kernel, windows), x, kernel)
        return y, *pull_back(normal(*y.shape, seed=1))

    both = (jax.jit(partial(with_gradients, f))(x, kernel) for f in (convolve, convolve_natively))
    assert max(map(relative_error, *both)) < 1e-5


def test_the_barrier_stops_fusion_in_gradients_and_in_stored_programs():
    def loops(between):
        gradient = jax.jit(jax.grad(lambda x: jnp.cos(between(jnp.sin(x))).sum()))
        stored = jax.export.deserialize(jax.export.export(gradient)(x := normal(99)).serialize())
        return jax.jit(stored.call).lower(x).compile().as_text().count(" fusion(")

    assert loops(barrier) >= loops(lambda x: x) + 2


def test_jvp_second_derivatives_and_vmap_over_either_operand():
    windows = make_windows((8, 12, 12), (3, 3, 3), (1, 1, 1), "SAME")
    x, kernel = normal(2, 1, 8, 12, 12, 32), normal(2, 3, 3, 3, 32, 32) / 30

    def derivatives(conv):
        def energy(x, kernel):
            return jnp.sin(conv(x, kernel, windows)).sum()

        gradient = jax.grad(energy, (0, 1))
        return (
            jax.jvp(gradient, (x[0], kernel[0]), (x[1], kernel[1]))[1],
            jax.vmap(gradient, (0, None))(x, kernel[0]),
            jax.vmap(gradient, (None, 0))(x[0], kernel),
        )

    fast, plain = (jax.tree.leaves(derivatives(conv)) for conv in (convolve, convolve_natively))
    assert max(map(relative_error, fast, plain)) < 1e-4


@pytest.mark.parametrize(
    ("size", "strides", "padding"),
    [
        ((3, 3, 3), (1, 1, 1), "SAME"),
        ((1, 3, 3), (2, 2, 2), "SYMMETRIC"),
        ((2, 3, 2), (2, 2, 2), "SAME"),
    ],
)
def test_max_pooling_gives_a_tie_to_the_first(size, strides, padding):
    x = normal(2, 5, 8, 7, 3).round() - 1  # few distinct values, and many below the padding's zero
    expected, pull_back = jax.vjp(
        lambda x: layers.max_pool(x, size, strides, padding, plain=True), x
    )
    # Noise of the size that Winograd's rounding adds must not decide a tie.
    noisy = x * (1 + 5e-7 * normal(*x.shape, seed=1))
    actual, fast_pull_back = jax.vjp(lambda x: layers.max_pool(x, size, strides, padding), noisy)
    dy = normal(*expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    np.testing.assert_allclose(fast_pull_back(dy)[0], pull_back(dy)[0], atol=1e-5)


class Branching(nn.Module):
    """A user's network with lopsided padding, strides, pooling, a skip and a concatenation."""

    plain: bool = False

    @nn.compact
    def __call__(self, x):
        def conv(x, features, size, stride=1, padding="SYMMETRIC"):
            options = {"dtype": jnp.float64, "plain": self.plain}
            return layers.ConvNorm(features, (size, 3, 3), (stride, 1, 1), padding, **options)(x)

        x = layers.relu(conv(layers.normalise(x, (0.5,) * 3, (0.2,) * 3), 8, 2, padding="SAME"))
        x = layers.add(x, conv(x, 8, 3))
        pooled = layers.max_pool(x, (3, 3, 3), (2, 1, 1), "SAME", plain=self.plain)
        x = layers.concatenate([pooled, conv(x, 8, 1, stride=2), conv(x, 8, 3, stride=2)])
        return nn.Dense(4)(jnp.sin(layers.whole(conv(layers.relu(x), 8, 3))).mean((1, 2, 3)))


class TwoPathways(nn.Module):
    """As SlowFast, with unevenly spaced slow frames, and a depthwise layer as in ir-CSN."""

    plain: bool = False

    @nn.compact
    def __call__(self, x):
        conv = partial(layers.Conv, 8, dtype=jnp.float64, plain=self.plain)
        slow = conv((1, 3, 3))(layers.take_steps(x, np.array([0, 3, 6, 10, 13, 16, 20])))
        fast = conv((3, 3, 3), depthwise=True)(layers.relu(conv((1, 1, 1))(x)))
        joined = layers.concatenate([slow, conv((3, 1, 1), (3, 1, 1))(fast)])
        return nn.Dense(4)(jnp.sin(layers.whole(conv((3, 1, 1))(joined))).mean((1, 2, 3)))


EVERY_FRAME = [[frame] for frame in range(21)]


@pytest.mark.parametrize(
    ("network", "length", "edits"),
    [
        (Branching, 21, EVERY_FRAME),
        (Branching, 40, [[0, 39], [7, 8], [9, 7], [20, -1], [-1, 39]]),
        (TwoPathways, 21, EVERY_FRAME),
    ],
)
def test_the_cone_is_exact_at_the_ends_and_where_patches_overlap(network, length, edits):
    with jax.enable_x64():
        clip, edits = normal(length, 4, 5, 3).astype(float), np.array(edits)
        pixels = normal(edits.shape[1], 4, 5, 3, seed=1).astype(float)
        variables = jax.jit(network(plain=True).init)(KEY, clip[None])

        @jax.jit
        def compare(variables, clip):
            edited = sva.Network(network()).prepare_edits(variables, clip, edits.shape[1])(clip)

            def plain(frames, pixels):
                whole = clip.at[frames].set(pixels, mode="drop", wrap_negative_indices=False)
                return network(plain=True).apply(variables, whole[None])[0]

            return [
                jax.vmap(jax.value_and_grad(lambda p, f, net=net: net(f, p)[0]), (None, 0))(
                    pixels, edits
                )
                for net in (edited, plain)
            ]

        assert max(map(relative_error, *compare(variables, clip))) < 1e-9


@pytest.mark.slow
def test_attacks_agree_with_and_without_the_fast_forms(demo_model):
    clips = toys.motion_clips(sva.ClipSpec(num_frames=16, resize=15, crop=15), 1)[0] / np.float32(
        255
    )
    plain = sva.load_model("demo", plain=True)
    fast, slow = (toys.attack(model, clips, "fri-g+fgsm") for model in (demo_model, plain))
    assert (fast.frames == slow.frames).all()
    assert relative_error(fast.scores, slow.scores) < 1e-4
    assert relative_error(fast.logits, slow.logits) < 1e-4


def test_a_batch_judged_in_chunks_gives_each_clips_own_logits(demo_model):
    clips = toys.motion_clips(demo_model.spec, 7)[0]
    assert choose_chunks(clips.shape, None).clips < len(clips)
    alone = np.concatenate([demo_model(clip[None]) for clip in clips])
    assert relative_error(demo_model(clips), alone) < 1e-5


def test_the_cone_skips_work(demo_model):
    clip = jnp.zeros((64, 48, 48, 3))

    def temporary_bytes(function, *inputs):
        return jax.jit(function).lower(*inputs).compile().memory_analysis().temp_size_in_bytes

    edited = demo_model.apply_fn.prepare_edits(demo_model.params, clip, 1)(clip)
    whole = temporary_bytes(demo_model.apply_fn.prepare(demo_model.params, clip), clip, KEY)
    assert temporary_bytes(edited, jnp.array([5]), clip[:1]) < 0.6 * whole


def test_a_chosen_frame_without_a_gradient_is_told_from_a_blind_model():
    class EvenFramesOnly(nn.Module):
        @nn.compact
        def __call__(self, x):
            return layers.whole(layers.Conv(3, (1, 1, 1), (2, 1, 1))(x)).mean((1, 2, 3))

    clips = toys.clips(batch=16)
    model = sva.Classifier(sva.Network(EvenFramesOnly()), EvenFramesOnly().init(KEY, clips))
    result = toys.attack(model, clips, "random+pgd", num_frames=1)
    assert (result.frames % 2).any() and not result.status.any()
    blind = toys.attack(jax.tree.map(jnp.zeros_like, model), clips, "random+pgd", num_frames=1)
    assert (blind.status == sva.Status.ZERO_GRADIENT).all()


def test_weight_gradients_are_right_after_preparation(demo_model):
    clip = jnp.asarray(
        toys.motion_clips(sva.ClipSpec(num_frames=8, resize=12, crop=12), 1)[0][0] / 255
    )

    @jax.jit
    @jax.grad
    def gradient(model):
        return model.apply_fn.prepare(model.params, clip)(clip, KEY)[0]

    fast, plain = gradient(demo_model), gradient(sva.load_model("demo", plain=True))
    assert max(map(relative_error, jax.tree.leaves(fast), jax.tree.leaves(plain))) < 1e-4


@settings(max_examples=6)
@given(
    features=st.sampled_from([2, 12]),
    size=st.sampled_from([(1, 1, 1), (3, 1, 1)]),
    stride=st.sampled_from([1, 2]),
)
@example(features=12, size=(1, 1, 1), stride=1)  # its moments are predicted
def test_batch_norm_trains_as_flaxs_does(features, size, stride):
    rng = np.random.default_rng(0)
    x = jnp.float32(rng.normal(2, 1, (2, 4, 3, 5, 3)))
    fast = layers.ConvNorm(features, size, (1, stride, stride), train=True)
    plain = fast.clone(plain=True)
    shapes = [jax.eval_shape(layer.init, jax.random.key(0), x) for layer in (plain, fast)]
    assert shapes[0] == shapes[1]
    variables = jax.tree.map(lambda one: jnp.float32(rng.normal(size=one.shape)), shapes[0])

    def gradients_and_statistics(layer):
        def loss(params, x):
            y, new = layer.apply({**variables, "params": params}, x, mutable="batch_stats")
            return jnp.sin(y).sum(), (y, new)

        return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(variables["params"], x)

    chex.assert_trees_all_close(*map(gradients_and_statistics, (fast, plain)), rtol=1e-4, atol=3e-4)
