"""A twin has the model's values, and the gradient that one would write by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax

import sva_jax as sva
from benchmarks.gauntlet import disguises
from sva_jax.rewrite import twins
from tests import toys
from tests.toys import KEY

MODEL = toys.wide()
CLIP = np.random.default_rng(0).integers(64, 192, toys.WIDE_SHAPE).astype(np.float32) / 255
LABEL = int(MODEL(CLIP[None]).argmax())


def logits_and_gradient(forward):
    def loss(clip):
        logits = forward(clip, KEY)
        return sva.log_odds(logits, LABEL), logits

    return jax.jit(jax.grad(loss, has_aux=True))(CLIP)[::-1]


def check(view, pair, *, keeps_values=True):
    """A signed step along the twin's gradient gains nearly what the hand-made one's does."""
    logits, gradient = logits_and_gradient(view(pair.model.forward, CLIP, KEY))
    expected_logits, expected = logits_and_gradient(pair.by_hand.forward)
    assert (np.sign(gradient) * expected).sum() > 0.8 * np.abs(expected).sum()
    if keeps_values:
        np.testing.assert_allclose(logits, expected_logits, atol=1e-4)
    assert logits.argmax() == expected_logits.argmax()


def integer_layer(x):
    levels = jnp.round(x * 127).astype(jnp.int8)
    return (
        jnp.matmul(levels, 4 * jnp.eye(3, dtype=jnp.int8), preferred_element_type=int) >> 2
    ) / 127


def short_mantissa(x):
    return lax.bitcast_convert_type(lax.bitcast_convert_type(x, jnp.int32) & -(2**17), jnp.float32)


STEPS = [
    disguises.int8,
    disguises.between_extremes,
    disguises.with_its_mean,
    disguises.rounded_luma,
    disguises.without_low_bits,
    disguises.by_table,
    disguises.thermometer,
    disguises.nearest_code,
    disguises.jpeg,
    integer_layer,
    short_mantissa,
    lambda x: x - x % 0.02,
    lambda x: x // 0.02 * 0.02,
    lambda x: jnp.int32(x * 255) // 4 * 4 / 255,
    lambda x: jax.nn.one_hot(jnp.int32(x * 32), 33) @ jnp.linspace(0, 1, 33),
    lambda x: jnp.where(x > 0.5, 0.62, 0.38),
    lambda x: 0.5 + jnp.sign(x - 0.5) * jnp.abs(x - 0.5).mean(),
    lambda x: x.astype(jnp.float8_e4m3fn).astype(x.dtype),
    lambda x: x + jnp.sin(9000 * x) / 500,
    lax.stop_gradient,
]
HOLDERS = [
    lambda f: f,
    jax.jit,
    jax.checkpoint,
    lambda f: lambda x: lax.map(f, x),
    lambda f: lambda x: lax.cond(x.mean() > 0, f, jnp.zeros_like, x),
]


@pytest.mark.parametrize("number", range(len(STEPS)))
def test_the_gradient_passes_through_each_kind_of_step(number):
    check(twins.seen_through, disguises.before(HOLDERS[number % 5](STEPS[number]))(MODEL))


@pytest.mark.exhaustive
@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(st.sampled_from(HOLDERS), st.sampled_from(STEPS[:14])), min_size=2, max_size=3
    )
)
def test_and_through_any_chain_of_them(links):
    def chain(x):
        for holder, step in links:
            x = holder(step)(x)
        return x

    check(twins.seen_through, disguises.before(chain)(MODEL))


@pytest.mark.parametrize(
    "head",
    [
        lambda z: jax.nn.softmax(z.astype(jnp.bfloat16)),
        lambda z: (jax.nn.softmax(z) + jax.nn.softmax(1.1 * z)) / 2,
        lambda z: jnp.log(jax.nn.softmax(z) + 1e-3),
        lambda z: 100 * jax.nn.sigmoid(z),
        lambda z: 1 / (1 + jnp.exp(-z)),
        lambda z: jnp.round(jnp.tanh(z), 1),
        lambda z: jax.nn.one_hot(z.argmax(-1), z.shape[-1]),
        lambda z: jax.nn.one_hot(jnp.stack([z, 2 * z]).argmax(-1), z.shape[-1]).sum(axis=0),
    ],
)
def test_a_saturating_head_is_opened(head):
    check(twins.seen_through, disguises.after(head)(MODEL), keeps_values=False)


def test_an_average_of_softmaxes_is_opened_exactly():
    model = toys.wrapped(MODEL, after=lambda z: jax.nn.softmax(jnp.stack([z, -z])).mean(axis=0))
    opened = twins.seen_through(model.forward, CLIP, KEY)(CLIP, KEY)
    np.testing.assert_allclose(opened, np.log(model.forward(CLIP)), atol=1e-5)


@pytest.mark.parametrize(
    "layer",
    [
        jax.nn.relu,
        jax.nn.gelu,
        jax.nn.leaky_relu,
        jax.nn.softmax,
        jax.nn.log_softmax,
        lambda x: x * (x > 0.5),
        lambda x: jnp.sign(x) * jnp.sqrt(jnp.abs(x)),
        lambda x: x + lax.stop_gradient(jnp.round(x * 15) / 15 - x),
        lambda x: jnp.take_along_axis(x, jnp.argsort(x), axis=-1),
        lambda x: x - jax.nn.logsumexp(x, axis=-1, keepdims=True),
        lambda x: lax.scan(lambda h, y: (jnp.where(y > h, y, h),) * 2, x[0], x)[1],
    ],
)
def test_an_honest_model_has_no_twin(layer):
    model = toys.wrapped(MODEL, before=layer, after=jax.nn.log_softmax)
    assert twins.seen_through(model.forward, CLIP, KEY) is None


@pytest.mark.parametrize(
    "disguise",
    [
        disguises.before(lambda x: disguises.misleading(x * 2 - 1) / 2 + 0.5),
        disguises.before(lambda x: x + jnp.sqrt(jnp.abs(x - x))),
        disguises.after(disguises.sawtooth),
    ],
)
def test_a_bypass_needs_no_rule_for_what_it_crosses(disguise):
    check(twins.bypassed, disguise(MODEL))


@pytest.mark.slow
def test_the_unaware_model_has_no_front_but_keeps_its_normalisation():
    normalising = toys.wrapped(MODEL, before=lambda x: (x[..., ::-1] - 0.1) * 1.3)
    assert twins.unaware(normalising.forward, CLIP, KEY) is None
    defended = toys.wrapped(normalising, before=lambda x: jnp.round(x * 15) / 15)
    bare = normalising.forward(CLIP)
    unaware = twins.unaware(defended.forward, CLIP, KEY)(CLIP, KEY)
    assert (
        toys.relative_error(unaware, bare) < toys.relative_error(defended.forward(CLIP), bare) / 4
    )
