"""The attack itself: pure JAX, with no files and no printing."""
