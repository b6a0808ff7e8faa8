"""The `sva` command: parsing and printing. Commands import JAX only when they run."""
