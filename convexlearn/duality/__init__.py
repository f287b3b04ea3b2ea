"""The Lagrange dual and the KKT conditions of a CVXPY problem, derived symbolically."""
