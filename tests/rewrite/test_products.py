"""The fast form of a dense layer in bfloat16."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sva_jax.rewrite import fast
from tests.toys import relative_error


def layer(x, kernel):
    operands = x.astype("bfloat16"), kernel.astype("bfloat16")
    return jnp.tanh(jnp.dot(*operands, preferred_element_type="float32")).sum()


@pytest.mark.parametrize(("rows", "axes"), [((1,), (None, 0)), ((2, 3), (0, None))])
def test_it_has_the_plain_forms_value_and_gradients(rows, axes):
    generator = np.random.default_rng(0)
    shapes = ((2,) * (axis == 0) + s for s, axis in zip([(*rows, 5), (5, 4)], axes, strict=True))
    inputs = [generator.normal(0, 0.5, shape).astype(np.float32) for shape in shapes]
    ours, plain = (
        jax.tree.leaves(jax.jit(jax.vmap(jax.value_and_grad(one, (0, 1)), axes))(*inputs))
        for one in (fast(layer), layer)
    )
    assert "mixed_product" in str(jax.make_jaxpr(fast(layer))(np.ones((*rows, 5)), np.ones((5, 4))))
    assert max(map(relative_error, ours, plain, strict=True)) < 2e-2
