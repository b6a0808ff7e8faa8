"""A grid of attacks over a dataset, with records that survive interruptions."""
