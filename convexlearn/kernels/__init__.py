"""Kernel functions, feature maps and lazy matrices, independent of any optimization problem."""
