"""Video files: decoding, sampling and writing."""
