"""The public functions: checks, the loop over a batch, and the verdict."""
