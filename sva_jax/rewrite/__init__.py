"""Passes over a model's program that make it faster. docs/rewrites.md explains them."""

from sva_jax.rewrite.forms import fast
from sva_jax.rewrite.reuse import editable, prepared

__all__ = ["editable", "fast", "prepared"]
