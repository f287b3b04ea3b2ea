"""Factorizations and Newton systems, which solvers and certificates share."""
