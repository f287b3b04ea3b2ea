"""Solvers for a `BoxQP`, the form of every SVM dual and of every linear or quadratic primal."""
