"""Logistic regression for y ∈ {−1, +1}: the probability of a row's own label is 1 / (1 + exp(−yf)).

In the dual, α_i / C_i is the probability of the other label, and H is the binary entropy.
"""

import cvxpy as cp

from convexlearn.formulations.base import Features, Formulation, Vector, build_problem


def build_loss(f: cp.Expression, y: Vector, C: Vector) -> cp.Expression:
    """Return Σ C_i log(1 + exp(−y_i f_i))."""
    return C @ cp.logistic(-cp.multiply(y, f))


def build_entropy(alpha: cp.Variable, C: Vector) -> cp.Expression:
    """Return Σ C_i H(α_i / C_i), which is finite for 0 ≤ α ≤ C."""
    return C @ (cp.entr(alpha / C) + cp.entr(1 - alpha / C))


def primal(Phi: Features, y: Vector, C: Vector) -> cp.Problem:
    """Minimize ½‖w‖² + Σ C_i log(1 + exp(−y_i f_i)), where f = Φw + b."""
    w, b = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b")
    return build_problem(cp.Minimize(cp.sum_squares(w) / 2 + build_loss(Phi @ w + b, y, C)))


def dual(Phi: Features, y: Vector, C: Vector) -> cp.Problem:
    """Maximize Σ C_i H(α_i / C_i) − ½‖Φᵀ(αy)‖² over yᵀα = 0. The multiplier is b, and w = Φᵀ(αy)."""
    alpha = cp.Variable(y.size, name="alpha")
    objective = build_entropy(alpha, C) - cp.sum_squares(Phi.T @ cp.multiply(y, alpha)) / 2
    return build_problem(cp.Maximize(objective), balance=y @ alpha == 0)


def unpenalized_primal(Phi: Features, y: Vector, C: Vector) -> cp.Problem:
    """Minimize the loss alone: maximum likelihood."""
    w, b = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b")
    return build_problem(cp.Minimize(build_loss(Phi @ w + b, y, C)))


def unpenalized_dual(Phi: Features, y: Vector, C: Vector) -> cp.Problem:
    """Maximize the entropy over Φᵀ(αy) = 0, yᵀα = 0. The multipliers are w and b."""
    alpha = cp.Variable(y.size, name="alpha")
    orthogonal = Phi.T @ cp.multiply(y, alpha) == 0
    return build_problem(cp.Maximize(build_entropy(alpha, C)), orthogonal=orthogonal, balance=y @ alpha == 0)


LOGISTIC = Formulation("logistic regression", primal, dual, dual_takes_features=True)
UNPENALIZED_LOGISTIC = Formulation(
    "unpenalized logistic regression",
    unpenalized_primal,
    unpenalized_dual,
    primal_variables={"orthogonal": "w", "balance": "b"},
    dual_takes_features=True,
)
