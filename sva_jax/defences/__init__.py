"""Functions that stand before a model."""

# A config finds a defence by its name only once its class is defined.
from sva_jax.defences import noise, quantisation, smoothing

__all__ = ["noise", "quantisation", "smoothing"]
