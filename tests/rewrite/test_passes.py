"""Each pass against the plain program, on random models.

They run in float64. In float32, rounding flips a few ReLUs in any two implementations, and that
hides what these tests look for.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sva_jax.core.pixels import with_frames
from sva_jax.rewrite import editable, fast, prepared, reuse
from tests.rewrite import blocks
from tests.toys import relative_error

LENGTH = 24
EDITS = {
    1: [[frame] for frame in range(-1, LENGTH)],
    2: [[0, LENGTH - 1], [7, 8], [9, 7], [12, -1], [-1, 0], [1, -1], [-1, -1]],
}


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def cone_at_any_price(monkeypatch):
    monkeypatch.setattr(reuse, "_pays", lambda *_: True)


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
        assert max(map(relative_error, answers(name, clip), expected)) < 1e-9, name


@pytest.mark.parametrize(
    "seed", [pytest.param(s, marks=[pytest.mark.slow] * (s > 2)) for s in range(24)]
)
def test_every_pass_keeps_a_random_models_logits_and_gradient(seed, cone_at_any_price):
    model = blocks.chain(blocks.random_blocks(seed), seed)
    assert_passes_keep_the_answers(model, count=1 + seed % 2)
