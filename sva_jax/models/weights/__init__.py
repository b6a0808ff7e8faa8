"""Checkpoints: fetching them, reading the publishers' formats, and storing our own."""
