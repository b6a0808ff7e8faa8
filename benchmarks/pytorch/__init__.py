"""The other side of each comparison: the same networks and attacks in PyTorch."""
