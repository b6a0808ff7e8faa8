"""A lane whose clip is finished takes the next, and no clip can tell."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sva_jax as sva
from sva_jax.engine.lanes import run_refilled
from sva_jax.engine.machine import Machine
from tests import toys


def collatz(number):
    """Its two turns follow each other in no simple order, and it closes over its item."""
    tag = 1000 * number
    return Machine(
        (number, jnp.int32(0)),
        lambda state: jnp.where(state[0] == 1, 2, state[0] % 2),
        [lambda s: (s[0] // 2, s[1] + 1), lambda s: (3 * s[0] + 1, s[1] + 1)],
        lambda state: tag + state[1],
    )


def steps_to_one(n):
    return 0 if n == 1 else 1 + steps_to_one(3 * n + 1 if n % 2 else n // 2)


refilled = jax.jit(lambda items, count: run_refilled(collatz, items, 3, count))
waiting = jax.jit(jax.vmap(lambda item: collatz(item).run()))


@given(st.lists(st.integers(1, 60), min_size=20, max_size=20), st.integers(0, 20))
def test_each_of_the_first_so_many_items_gets_its_own_answer(items, count):
    expected = [1000 * item + steps_to_one(item) for item in items]
    assert waiting(np.int32(items)).tolist() == expected
    assert refilled(np.int32(items), count).tolist() == expected[:count] + [0] * (20 - count)


def counted(model, rows):
    """Notes how many clips each pass takes, idle lanes included."""

    def note(clips):
        rows.append(clips.size // np.prod(toys.SHAPE))
        return clips

    @jax.custom_jvp
    def noted(clips):
        return jax.pure_callback(note, clips, clips, vmap_method="broadcast_all")

    noted.defjvp(lambda clips, changes: (noted(*clips), *changes))
    return toys.wrapped(model, before=noted)


@pytest.mark.slow
@pytest.mark.parametrize("fewest", [False, True])
def test_few_passes_are_idle_and_the_order_changes_nothing(fewest):
    rows, clips, keys = [], toys.clips(batch=96, dtype=np.uint8), jax.random.split(toys.KEY, 96)
    model, labels = counted(toys.perceptron(), rows), toys.perceptron()(clips).argmax(-1)

    def attack(order, lanes):
        inputs = model, clips[order], labels[order], keys[order]
        options = {"eps": 8 / 255, "method": sva.Auto(overtime=0), "chunk_size": lanes}
        rows.clear()
        if fewest:
            return jax.device_get(sva.fewest_frames(*inputs, **options)), sum(rows)
        return jax.device_get(sva.search_and_attack(*inputs, num_frames=2, **options)), sum(rows)

    order = np.random.default_rng(0).permutation(96)
    (alone, needed), (together, executed) = attack(np.arange(96), 1), attack(np.arange(96), 4)
    assert alone.gradient_passes.max() > 5 * alone.gradient_passes.min()
    assert executed < 1.25 * needed
    assert (alone.success == together.success).mean() > 0.95
    chex.assert_trees_all_equal(attack(order, 4)[0], jax.tree.map(lambda x: x[order], together))
