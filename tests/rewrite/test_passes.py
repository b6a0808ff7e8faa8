"""Each pass against the plain program, on random models.

They run in float64. In float32, rounding flips a few ReLUs in any two implementations, and that
hides what these tests look for.
"""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sva_jax as sva
from benchmarks.speed import plain_models
from sva_jax.core.pixels import with_frames
from sva_jax.engine.classifier import Traits
from sva_jax.rewrite import editable, fast, prepared, reuse
from sva_jax.rewrite.cone import axes
from sva_jax.rewrite.cone.following import follow_edit
from sva_jax.rewrite.hoisting import dependent
from sva_jax.rewrite.program import trace
from sva_jax.rewrite.work import work
from tests import toys
from tests.rewrite import blocks
from tests.toys import KEY, relative_error

LENGTH = 24
EDITS = {
    1: [[frame] for frame in range(-1, LENGTH)],
    2: [[0, LENGTH - 1], [7, 8], [9, 7], [12, -1], [-1, 0], [1, -1], [-1, -1]],
}


@pytest.fixture
def cone_at_any_price(monkeypatch):
    monkeypatch.setattr(reuse, "_pays", lambda *_: True)


@jax.enable_x64()
def assert_passes_keep_the_answers(model, count, passes=("fast", "prepared", "cone")):
    rng = np.random.default_rng(0)
    clip, pixels = rng.random((LENGTH, 5, 6, 3)), rng.random((count, 5, 6, 3))

    @partial(jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0})
    def answers(name, clip):
        if name == "cone":
            edited = editable(model, clip, count)(clip)
        else:
            forms = {"plain": lambda f: f, "fast": fast, "prepared": lambda f: prepared(f, clip)}
            forward = forms[name](model)

            def edited(frames, pixels):
                return forward(with_frames(clip, frames, pixels))

        def answer(frames):
            logits, pull_back = jax.vjp(partial(edited, frames), pixels)
            return logits, *pull_back(jnp.cos(logits))

        return jax.lax.map(answer, np.array(EDITS[count]), batch_size=None if count == 1 else 7)

    expected = answers("plain", clip)
    assert np.any(expected[1])
    for name in passes:
        assert np.max([*map(relative_error, answers(name, clip), expected, strict=True)]) < 1e-9, (
            name
        )


@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[pytest.mark.slow] * (s > 1)) for s in range(12)]
)
def test_every_pass_keeps_a_random_models_logits_and_gradient(seed, cone_at_any_price):
    model = blocks.chain(blocks.random_blocks(seed), seed)
    assert_passes_keep_the_answers(model, count=1 + seed % 2)


@pytest.mark.exhaustive
@pytest.mark.slow
@pytest.mark.parametrize("block", blocks.LOCAL + blocks.GLOBAL)
def test_the_cone_keeps_each_blocks_logits_and_gradient(block, cone_at_any_price):
    seed = len(block.__name__)
    model = blocks.chain([block, blocks.HEADS[seed % len(blocks.HEADS)]], seed)
    assert_passes_keep_the_answers(model, count=1 + seed % 3 % 2, passes=["cone"])


def share_of_work(model, clip):
    """What an edit to one frame costs, as a share of a whole pass."""
    plain = trace(model, clip)[0]
    edited = trace(partial(follow_edit, plain), clip, np.array([0]), clip[:1])[0]
    return work(dependent(edited, edited.inputs[1:])) / work(dependent(plain, plain.inputs))


@pytest.mark.slow
@pytest.mark.parametrize("block", blocks.LOCAL)
def test_an_edit_stays_confined_in_time(block):
    def heavy_layer(rng, x):
        return blocks.dense(rng, blocks.dense(rng, x, 256))

    model = blocks.chain([block, heavy_layer, blocks.mean_head], seed=2)
    assert share_of_work(model, np.zeros((64, 5, 6, 3), np.float32)) < 0.2


def of_one_clip(module, shape):
    """With seeded weights, which are quicker to draw here than by `init`."""
    rng, clip = np.random.default_rng(0), np.random.default_rng(1).random(shape, np.float32)
    variables = jax.tree.map(
        lambda one: np.float32(rng.normal(size=one.shape) / np.sqrt(one.size / one.shape[-1])),
        jax.eval_shape(module.init, KEY, clip[None]),
    )
    return lambda clip: module.apply(variables, clip[None])[0], clip


@pytest.mark.parametrize("module", [plain_models.FrameCNN(), plain_models.FrameViT()])
def test_a_per_frame_model_pays_for_one_frame(module):
    model, clip = of_one_clip(module, (32, 32, 32, 3))
    assert share_of_work(model, clip) < 1.5 / 32
    assert jax.eval_shape(lambda: editable(model, clip, 8)(clip)(np.arange(8), clip[:8]))


def test_a_transformer_scanned_over_its_layers_is_unrolled_and_keeps_its_logits():
    model, clip = of_one_clip(plain_models.FrameViT(), (8, 32, 32, 3))
    assert "unroll=4" in str(jax.make_jaxpr(fast(model))(clip))
    assert relative_error(jax.jit(fast(model))(clip), jax.jit(model)(clip)) < 1e-5


def test_a_gradient_and_a_forward_pass_share_their_work_through_layer_norm():
    model, clip = of_one_clip(nn.Sequential([nn.LayerNorm(), nn.Dense(8), jnp.sin]), (4, 4, 8))
    gradient = jax.grad(lambda clip: fast(model)(clip).sum())

    def products(function):
        return jax.jit(function).lower(clip).compile().as_text().count(" dot(")

    assert products(lambda clip: (fast(model)(clip), gradient(clip))) == products(gradient) > 0


def test_there_is_no_editor_where_the_first_layer_mixes_all_of_time():
    model, clip = of_one_clip(plain_models.FrameCNN(), (8, 16, 16, 3))
    assert editable(lambda clip: model(clip - clip.mean()), clip, 1) is None


def test_a_failing_rule_costs_only_the_editor(monkeypatch):
    monkeypatch.setitem(axes._TABLE, "add", lambda *_, **__: 1 / 0)
    with pytest.warns(UserWarning, match="recompute the whole clip"):
        assert editable(*of_one_clip(plain_models.FrameCNN(), (8, 16, 16, 3)), 1) is None


def test_a_model_with_side_effects_keeps_them_once_a_call():
    calls, (model, clip) = [], of_one_clip(nn.Conv(64, (3, 3)), (8, 16, 16, 3))

    def counting(clip):
        jax.debug.callback(lambda: calls.append(1))
        return model(clip).mean(axis=(0, 1, 2))

    forward = prepared(counting, clip)
    jax.block_until_ready([forward(clip), forward(clip)])
    jax.effects_barrier()
    assert len(calls) == 2 and editable(counting, clip, 1) is None


@pytest.mark.parametrize(
    "block",
    [
        blocks.conv_grouped,
        blocks.conv_transposed,
        blocks.conv_over_time,
        blocks.pool,
        blocks.pool_channels_first,
        blocks.layers_scanned,
        blocks.frames_mapped,
        blocks.own_backward_rule,
        blocks.branch,
    ],
)
def test_no_slow_operation_is_left_in_a_gradient(block):
    def slow_operations(model):
        text = jax.jit(jax.value_and_grad(lambda x: model(x)[0])).lower(clip).as_text()
        return sum(map(text.count, ["stablehlo.convolution", "reduce_window", "select_and"]))

    model, clip = blocks.chain([block, blocks.mean_head], 0), np.zeros((8, 5, 6, 3), np.float32)
    assert slow_operations(model) and not slow_operations(fast(model))


def test_only_jaxs_own_relu_is_replaced():
    def is_replaced(activation):
        return "barrier" in str(
            jax.make_jaxpr(jax.grad(fast(lambda x: activation(x)[0, 0])))(np.ones((2, 2)))
        )

    guided = jax.custom_jvp(nn.relu.fun)
    guided.defjvps(lambda dx, y, x: jax.lax.select(x > 1, dx, jnp.zeros_like(dx)))
    assert is_replaced(jax.vmap(nn.relu)) and is_replaced(lambda x: nn.relu(x.astype("bfloat16")))
    assert is_replaced(nn.relu) and not is_replaced(guided) and not is_replaced(nn.relu6)


def test_work_on_the_weights_is_done_ahead_and_keeps_their_gradient():
    x, kernel = (
        np.ones((1, 8, 8, 8, 32), "f"),
        np.random.default_rng(0).random((3, 3, 3, 32, 32), "f"),
    )

    def energy(kernel, form):
        return form(lambda x: blocks.same_convolution(x, jnp.sin(kernel)).std())(x)

    def ahead(function):
        forward = prepared(function, x)
        assert " sin " not in str(jax.make_jaxpr(forward)(x))
        return forward

    ours, plain = (jax.jit(jax.grad(energy), static_argnums=1)(kernel, f) for f in (ahead, jax.jit))
    assert relative_error(ours, plain) < 1e-4


def test_a_derivative_rule_may_close_over_the_weights(cone_at_any_price):
    @jax.jit
    def gradients(slope, clip):
        def model(clip):
            rounded = jax.custom_vjp(lambda x: jnp.round(x))
            rounded.defvjp(lambda x: (jnp.round(x), None), lambda _, dy: (slope * dy,))
            return rounded(clip).sum(axis=(0, 1, 2))

        forward, edited = prepared(model, clip), editable(model, clip, 1)(clip)
        return (
            jax.grad(lambda x: forward(x)[0])(clip)[0],
            jax.grad(lambda x: edited(np.array([2]), x)[0])(clip[:1])[0],
        )

    for gradient in gradients(3.0, np.zeros((4, 1, 1, 1), "f")):
        assert gradient.item() == 3


@pytest.mark.exhaustive
@pytest.mark.slow
def test_a_search_on_an_equinox_model_behind_a_resize_and_a_defence():
    import equinox as eqx

    keys, layers = jax.random.split(KEY, 3), eqx.nn
    network = layers.Sequential([
        layers.Conv3d(3, 16, 3, padding=1, key=keys[0]),
        layers.Lambda(jax.nn.relu),
        layers.MaxPool3d(2, 2),
        layers.Conv3d(16, 8, 3, padding=1, groups=2, key=keys[1]),
        layers.AdaptiveAvgPool3d(1),
        layers.Lambda(jnp.ravel),
        layers.Linear(8, 5, key=keys[2]),
    ])  # fmt: skip
    arrays, rest = eqx.partition(network, eqx.is_array)

    def apply_fn(arrays, clips):
        clips = jax.image.resize(clips, (*clips.shape[:2], 8, 8, 3), "bilinear")
        return jax.vmap(eqx.combine(arrays, rest))(jnp.moveaxis(clips, -1, 1))

    plain = partial(apply_fn)
    plain.traits = Traits(plain=True)
    models = [
        sva.defend(sva.Classifier(f, arrays), sva.TemporalSmoothing()) for f in (apply_fn, plain)
    ]
    clips = np.random.default_rng(0).random((1, 32, 12, 12, 3), np.float32)
    assert share_of_work(models[0].forward, clips[0]) < 0.3
    ours, theirs = (toys.attack(model, clips, "fri+fgsm") for model in models)
    assert (
        relative_error(ours.scores - theirs.scores.mean(), theirs.scores - theirs.scores.mean())
        < 0.05
    )
    assert relative_error(ours.clean_logits, theirs.clean_logits) < 1e-5
