"""Passes over a model's program that make it faster. docs/passes.md explains them."""

from sva_jax.rewrite.forms import fast
from sva_jax.rewrite.reuse import Editor, editable, prepared

__all__ = ["Editor", "editable", "fast", "prepared"]
