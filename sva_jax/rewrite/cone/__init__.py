"""The temporal cone: recomputing only the time steps that a few edited frames can reach."""
