"""The convex functions that a canonical problem sums: piecewise quadratics, smooth losses and entropies."""
