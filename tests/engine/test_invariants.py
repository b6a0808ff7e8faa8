"""What holds for every method."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sva_jax as sva
from tests import toys
from tests.toys import KEY, slow

# Every search and every attack, at least once.
METHODS = [
    "mog+pgd",
    "mog-s+fgsm",
    slow("mog-g+pgd"),
    "fri+fgsm",
    slow("fri-s+pgd"),
    "fri-g+pgd",
    "uniform+pgd",
    "random+fgsm",
    slow("dense+pgd"),
    slow("fri+apgd"),
    "auto",
    "l21",
]
LOOPS = ["mog-g+pgd", "fri-g+pgd", "auto"]
MODEL = toys.perceptron()
seeds = st.integers(0, 2**31 - 1)


@pytest.mark.parametrize("method", METHODS)
@given(seed=seeds, eps=st.just(0.0) | st.floats(1e-4, 1))
def test_only_chosen_frames_change_and_by_at_most_eps(method, seed, eps):
    clips = toys.clips(seed)
    result = toys.attack(MODEL, clips, method, jax.random.key(seed), eps=eps)
    adversarial, mask = np.asarray(result.adversarial), np.asarray(result.mask)
    assert adversarial.dtype == np.float32
    assert adversarial[~mask].tobytes() == clips[~mask].tobytes()
    assert np.abs(adversarial - clips).max() <= eps + 1e-6
    assert adversarial.min() >= 0 and adversarial.max() <= 1
    assert (adversarial != clips).any() == (eps > 0)
    assert (mask.sum(axis=1) == (6 if "dense" in method else 2)).all()
    assert all(
        set(np.flatnonzero(m)) == set(f.tolist()) for m, f in zip(mask, result.frames, strict=True)
    )
    assert not result.status.any()


@pytest.mark.parametrize("method", ["mog+pgd", "fri-g+fgsm", slow("auto")])
@given(seed=seeds, levels=st.integers(1, 40), extra=st.floats(0, 0.99))
def test_8_bit_clips_move_by_whole_levels_and_are_judged_as_returned(method, seed, levels, extra):
    clips = toys.clips(seed, dtype=np.uint8)
    result = toys.attack(MODEL, clips, method, eps=(levels + extra) / 255)
    assert result.adversarial.dtype == np.uint8
    change = np.abs(np.asarray(result.adversarial, int) - clips)
    assert change.max() == levels
    assert not change[~np.asarray(result.mask)].any()
    np.testing.assert_allclose(result.logits, MODEL(result.adversarial), atol=1e-5)
    np.testing.assert_allclose(result.clean_logits, MODEL(clips), atol=1e-5)
    assert (result.success == (result.logits.argmax(-1) != MODEL(clips).argmax(-1))).all()


@pytest.mark.parametrize("method", ["fri-g+pgd", "dense+pgd"])
def test_no_frames_returns_the_input(method):
    clips = toys.clips()
    result = toys.attack(MODEL, clips, method, num_frames=0)
    assert np.asarray(result.adversarial).tobytes() == clips.tobytes()
    assert result.frames.shape == (3, 0)
    assert not (result.mask.any() or result.success.any() or result.status.any())


def test_rounding_noise_is_accepted_and_eps_zero_keeps_its_bits():
    clips = toys.clips()
    clips[:, :, 0, 0] = -3e-8, -0.0, 1 + 1e-7
    result = toys.attack(MODEL, clips, eps=0)
    assert np.asarray(result.adversarial).tobytes() == clips.tobytes()
    assert not result.status.any()


@pytest.mark.exhaustive
@pytest.mark.slow
def test_float64_clips_stay_float64_where_jax_allows_it():
    with jax.enable_x64():
        result = toys.attack(MODEL, toys.clips(dtype=np.float64), "fri-g+pgd")
        assert result.adversarial.dtype == np.float64
        assert not result.status.any()


def test_verdicts_ask_for_full_precision_and_attacks_do_not():
    seen = []

    def note_precision(clips):
        seen.append(jax.config.jax_default_matmul_precision)
        return clips

    toys.attack(toys.wrapped(MODEL, before=note_precision), toys.clips(), "uniform+pgd")
    assert set(seen) == {"highest", None}


@pytest.mark.parametrize("method", [slow("fri-g+pgd"), "random+fgsm", slow("auto")])
def test_a_clip_does_not_depend_on_its_neighbours_or_the_chunk_size(method):
    clips, keys = toys.clips(), jax.random.split(KEY, 3)
    together = toys.attack(MODEL, clips, method, keys)
    alone = toys.attack(MODEL, clips[2:], method, keys[2:], chunk_size=4)
    chex.assert_trees_all_close(alone, jax.tree.map(lambda x: x[2:], together), atol=1e-4)
    chunked = toys.attack(MODEL, clips, method, keys, chunk_size=2)
    chex.assert_trees_all_close(chunked, together, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", LOOPS)
def test_works_inside_a_users_jit_and_vmap(method):
    clips, radii = toys.clips(), jnp.array([2 / 255, 8 / 255])

    @jax.jit
    def sweep(model, clips):
        return jax.vmap(lambda eps: toys.attack(model, clips, method, eps=eps))(radii)

    swept = jax.tree.map(lambda x: x[1], sweep(MODEL, clips))
    chex.assert_trees_all_close(swept, toys.attack(MODEL, clips, method), atol=1e-4)


@pytest.mark.slow
def test_new_values_never_recompile(caplog):
    def run_all(seed, eps):
        model, clips, key = toys.perceptron(seed), toys.clips(seed), jax.random.key(seed)
        labels = np.array([seed, 1, 2])
        sva.mog_scores(model, clips, labels)
        sva.fri_scores(model, clips, labels, key, eps=eps)
        sva.search_frames(model, clips, labels, key, num_frames=2, eps=eps)
        sva.attack_frames(model, clips, labels, key, clips[:, :, 0, 0, 0] > 0.5, eps=eps)
        sva.search_and_attack(model, clips, labels, key, num_frames=2, eps=eps, method="MoG+PGD")

    with jax.log_compiles():
        run_all(0, 0.03)
        assert "Compiling" in caplog.text
        caplog.clear()
        for seed, eps in [(1, 0), (2, np.float64(0.1)), (3, np.float32(0.2))]:
            run_all(seed, eps)
    assert "Compiling" not in caplog.text


def test_the_model_is_not_traced_again():
    traces = []
    model = toys.wrapped(MODEL, before=lambda clips: traces.append(1) or clips)

    @jax.jit
    @chex.assert_max_traces(n=1)
    def users_function(model, clips, eps):
        return toys.attack(model, clips, eps=eps).success

    users_function(model, toys.clips(0), 0.1)
    first = len(traces)
    users_function(jax.tree.map(lambda x: 2 * x, model), toys.clips(1), 0.2)
    assert len(traces) == first


def _program(method, num_frames, clips=None, **options):
    def attack(model, clips):
        return toys.attack(model, clips, method, num_frames=num_frames, **options)

    return jax.jit(attack).lower(MODEL, toys.clips() if clips is None else clips)


@pytest.mark.parametrize("score", [sva.MoG(), sva.FRI()])
def test_the_program_does_not_grow_with_frames_or_steps(score):
    def products(num_frames, steps):
        method = sva.Method(sva.Greedy(score), sva.PGD(steps))
        return _program(method, num_frames).as_text().count("dot_general")

    assert products(2, 2) == products(5, 40) > 0


@pytest.mark.exhaustive
@pytest.mark.slow
def test_autos_program_does_not_grow_with_frames_or_effort():
    small, large = _program(sva.Auto(10), 2), _program(sva.Auto(400), 5)
    assert small.as_text().count("dot_general") == large.as_text().count("dot_general") > 0


@pytest.mark.slow
def test_memory_follows_the_chunk_size_not_the_batch():
    def widen(clips):
        return jnp.sin(clips[..., None] * jnp.arange(500.0)) @ jnp.ones(500) / 500

    model = toys.wrapped(MODEL, before=widen)

    def temporary_bytes(batch, chunk_size):
        def scores(model, clips):
            return sva.fri_scores(model, clips, jnp.zeros(batch, int), KEY, chunk_size=chunk_size)

        compiled = jax.jit(scores).lower(model, toys.clips(batch=batch)).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    small = temporary_bytes(2, chunk_size=2)
    assert temporary_bytes(20, chunk_size=2) < 1.5 * small
    assert temporary_bytes(20, chunk_size=120) > 10 * small
