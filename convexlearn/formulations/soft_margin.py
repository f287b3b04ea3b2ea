"""The soft-margin support vector machine: the hinge loss with ℓ₂ regularization, y ∈ {−1, +1}.

C_i is the weight of row i's slack: the inverse regularization strength times the sample weight.
"""

import cvxpy as cp

from convexlearn.formulations.base import Features, Formulation, Gram, Vector, build_problem


def primal(Phi: Features, y: Vector, C: Vector) -> cp.Problem:
    """Minimize ½‖w‖² + Cᵀξ over y(Φw + b) ≥ 1 − ξ, ξ ≥ 0. The multipliers of `margin` are α."""
    w, b = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b")
    xi = cp.Variable(y.size, name="xi")
    objective = cp.sum_squares(w) / 2 + C @ xi
    return build_problem(cp.Minimize(objective), margin=cp.multiply(y, Phi @ w + b) >= 1 - xi, slack=xi >= 0)


def dual(K: Gram, y: Vector, C: Vector) -> cp.Problem:
    """Maximize Σα − ½ (αy)ᵀK(αy) over 0 ≤ α ≤ C, yᵀα = 0. The multiplier of `balance` is b, and w = Φᵀ(αy)."""
    alpha = cp.Variable(y.size, name="alpha")
    objective = cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), K) / 2
    return build_problem(cp.Maximize(objective), lower=alpha >= 0, upper=alpha <= C, balance=y @ alpha == 0)


SOFT_MARGIN = Formulation("soft-margin SVM", primal, dual, multipliers={"alpha": "margin"})
