"""Attacking one video file: its clip or, through the sampling and resize, its own pixels."""
