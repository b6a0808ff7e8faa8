"""Marks with which a model says what a sketch may neglect. Everywhere else they do nothing.

A sketch is an approximate temporal cone: see docs/rewrites.md.
"""

from jax import Array
from jax.ad_checkpoint import checkpoint_name

SETTLED, CONFINED = "sva_jax.settled", "sva_jax.confined"


def settled(x: Array) -> Array:
    """x, which a sketch leaves at its value for the clean clip."""
    return checkpoint_name(x, SETTLED)


def confined(x: Array) -> Array:
    """x, of shape (B, T, ...), in which a sketch changes only the edited frames."""
    return checkpoint_name(x, CONFINED)
