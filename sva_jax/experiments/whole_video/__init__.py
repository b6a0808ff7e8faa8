"""Attacking a video itself, through frame sampling, resize and crop."""
