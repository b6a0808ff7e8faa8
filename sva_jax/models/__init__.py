"""Flax ports of video networks, and their weights."""
