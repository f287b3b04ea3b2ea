"""The support vector machine with the squared hinge loss: the loss of row i is C_i times its squared slack."""

import cvxpy as cp

from convexlearn.formulations.base import Features, Formulation, Gram, Vector, build_problem


def primal(Phi: Features, y: Vector, C: Vector) -> cp.Problem:
    """Minimize ½‖w‖² + Cᵀξ² over y(Φw + b) ≥ 1 − ξ. The multipliers of `margin` are α = 2Cξ, so ξ ≥ 0."""
    w, b = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b")
    xi = cp.Variable(y.size, name="xi")
    objective = cp.sum_squares(w) / 2 + C @ cp.square(xi)
    return build_problem(cp.Minimize(objective), margin=cp.multiply(y, Phi @ w + b) >= 1 - xi)


def dual(K: Gram, y: Vector, C: Vector) -> cp.Problem:
    """Maximize Σα − ½ (αy)ᵀK(αy) − ¼ Σα²/C over α ≥ 0, yᵀα = 0. The multiplier of `balance` is b."""
    alpha = cp.Variable(y.size, name="alpha")
    objective = cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), K) / 2 - cp.sum(cp.square(alpha) / C) / 4
    return build_problem(cp.Maximize(objective), lower=alpha >= 0, balance=y @ alpha == 0)


SQUARED_HINGE = Formulation("squared-hinge SVM", primal, dual, multipliers={"alpha": "margin"})
