"""Training a ported network on a dataset."""
