"""Video files, and clips that are drawn instead of read."""
