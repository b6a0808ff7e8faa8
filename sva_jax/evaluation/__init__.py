"""Attacking a dataset under a grid of settings."""
