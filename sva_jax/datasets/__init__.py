"""Datasets as their makers ship them: which videos there are, and of which class."""
