"""Flax ports of video networks, their layers and their weights."""
