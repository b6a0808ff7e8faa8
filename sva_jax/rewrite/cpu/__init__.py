"""Convolution, pooling and ReLU in the forms that suit a CPU."""
