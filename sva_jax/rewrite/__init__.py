"""Passes over a model's program that make it faster."""
