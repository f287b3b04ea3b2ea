"""The least-squares SVM: squared errors in place of slacks. To classify, it regresses on y ∈ {−1, +1}."""

from typing import NamedTuple

import cvxpy as cp
import numpy as np

from convexlearn.arrays import Floats
from convexlearn.formulations.base import Features, Formulation, Gram, Vector, build_problem


def primal(Phi: Features, y: Vector, C: Vector) -> cp.Problem:
    """Minimize ½‖w‖² + ½ Cᵀe² over y = Φw + b + e. The multipliers of `fit` are α."""
    w, b = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b")
    e = cp.Variable(y.size, name="e")
    return build_problem(cp.Minimize(cp.sum_squares(w) / 2 + C @ cp.square(e) / 2), fit=y == Phi @ w + b + e)


def dual(K: Gram, y: Vector, C: Vector) -> cp.Problem:
    """Maximize yᵀα − ½ αᵀKα − ½ Σα²/C over Σα = 0. The multiplier of `balance` is b, and w = Φᵀα."""
    alpha = cp.Variable(y.size, name="alpha")
    objective = y @ alpha - cp.quad_form(alpha, K) / 2 - cp.sum(cp.square(alpha) / C) / 2
    return build_problem(cp.Maximize(objective), balance=cp.sum(alpha) == 0)


class LinearSystem(NamedTuple):
    """`matrix` @ [b, α] = `right_side`."""

    matrix: Floats
    right_side: Floats


def build_linear_system(K: Gram, y: Floats, C: Floats) -> LinearSystem:
    """Return the KKT conditions, which are linear: [[0, 1ᵀ], [1, K + diag(1/C)]] [b; α] = [0; y]."""
    ones = np.ones((len(y), 1))
    matrix = np.block([[np.zeros((1, 1)), ones.T], [ones, K.value + np.diag(1 / C)]])
    return LinearSystem(matrix, np.concatenate([[0.0], y]))


LEAST_SQUARES_SVM = Formulation("least-squares SVM", primal, dual, multipliers={"alpha": "fit"})
