"""Functions that stand before a model."""
