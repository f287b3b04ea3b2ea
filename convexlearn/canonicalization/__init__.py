"""From a CVXPY problem to a canonical form, and back."""
