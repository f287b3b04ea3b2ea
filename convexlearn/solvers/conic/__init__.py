"""Solving a cone program with a CVXPY solver: rescaled runs, polishing and the search for rays."""
