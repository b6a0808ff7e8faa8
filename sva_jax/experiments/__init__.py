"""Whole jobs: attacking a video file, training, and what they write."""
