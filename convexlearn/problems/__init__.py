"""CVXPY problems as data: lazy constants, standard forms, their readers, and the readable view."""
