"""Every method lowers for GPU and TPU. That shows what they would be sent, not that they run it."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.engine import chunks
from sva_jax.methods.names import METHODS
from sva_jax.rewrite import fast, gpu_pooling
from sva_jax.rewrite.cpu.window import Window
from tests import toys


def export(function, platforms, *arguments):
    return jax.export.export(jax.jit(function), platforms=platforms)(*arguments).mlir_module()


def assert_lowers(model, method, shape):
    def attack(model, clips, labels, key):
        return sva.search_and_attack(model, clips, labels, key, num_frames=2, method=method)

    inputs = jax.ShapeDtypeStruct(shape, np.uint8), np.zeros(shape[0], int), jax.random.key(0)
    text = export(attack, ["cuda", "tpu"], model, *inputs)
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert "callback" not in text
    assert any("HIGHEST" in line for line in convolutions), "the verdicts"
    assert any("HIGHEST" not in line for line in convolutions), "the attack"


@pytest.mark.slow
def test_refilled_lanes_lower(demo_model):
    assert_lowers(demo_model, "auto", (12, *demo_model.spec.shape))


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_every_method_lowers(demo_model, method):
    assert_lowers(demo_model, method, (1, 4, 8, 8, 3))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "method"), [("r3d_18", "fri-g+pgd"), ("i3d", "auto")])
def test_a_full_network_lowers(name, method):
    assert_lowers(sva.load_model(name, "random"), method, (1, 4, 32, 32, 3))


@pytest.mark.parametrize("platform", ["cuda", "tpu", "cpu"])
def test_only_the_cpu_gets_the_fast_forms(platform):
    conv, x = nn.Conv(8, (3, 3, 3)), np.ones((1, 8, 8, 8, 8), np.float32)
    variables = jax.eval_shape(conv.init, jax.random.key(0), x)
    gradient = jax.grad(fast(lambda v, x: nn.max_pool(conv.apply(v, x), (2, 2, 2)).sum()), (0, 1))
    text, is_native = export(gradient, [platform], variables, x), platform != "cpu"
    assert text.count("stablehlo.convolution") == 3 * is_native
    assert ("select_and_scatter" in text) == (is_native and jax.default_backend() != "gpu")
    assert ("stablehlo.gather" in text) != is_native


@st.composite
def windows(draw):
    size, stride = draw(st.integers(1, gpu_pooling.WIDEST)), draw(st.integers(1, 3))
    return Window(size, stride, draw(st.tuples(*[st.integers(0, size - 1)] * 2)))


@settings(max_examples=10)
@given(st.tuples(windows(), windows(), windows()))
def test_the_gpus_pooling_is_the_native_one_even_in_a_tie(windows):
    windows, rng = (Window(1), *windows, Window(1)), np.random.default_rng(0)
    x = np.float32(rng.integers(-3, 1, (2, 5, 6, 7, 3)))

    def native(x):
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, *zip(*windows, strict=True))

    def with_gradient(pool):
        y, pull_back = jax.vjp(pool, x)
        return pool(x), y, *pull_back(jnp.arange(y.size, dtype=y.dtype).reshape(y.shape))

    ours = jax.jit(lambda: with_gradient(lambda x: gpu_pooling.max_pool(x, windows)))()
    np.testing.assert_equal(*jax.device_get([ours, jax.jit(lambda: with_gradient(native))()]))


def test_the_chunk_size_follows_the_devices_memory(monkeypatch):
    def in_flight(gibibytes, batch):
        monkeypatch.setattr(chunks, "_accelerator_memory", lambda: gibibytes * 2**30)
        return chunks.choose_chunks((batch, 32, 224, 224, 3), None, lambda: 3 * 2**30)

    assert in_flight(2, batch=4) == (1, 1)
    assert in_flight(60, batch=1) == (1, 15)
    assert in_flight(60, batch=4) == (4, 3)
    assert in_flight(60, batch=64) == (15, 1)


@pytest.mark.parametrize("width", [8, 64])
def test_the_default_chunk_size_fits_any_model_in_the_memory(monkeypatch, width):
    def apply_fn(kernels, clips):
        x = clips @ kernels[0]
        for _ in range(4):
            x = jnp.tanh(x @ kernels[1])
        return x.mean(axis=(1, 2, 3))

    memory = 2**26
    monkeypatch.setattr(chunks, "_accelerator_memory", lambda: memory)
    model = toys.vetted(sva.Classifier(apply_fn, (np.ones((3, width)), np.ones((width, width)))))
    clips = jax.ShapeDtypeStruct((400, 8, 32, 32, 3), np.uint8)
    compiled = jax.jit(sva.mog_scores).lower(model, clips, np.zeros(400, int)).compile()
    assert 0.25 * memory < compiled.memory_analysis().temp_size_in_bytes < memory
