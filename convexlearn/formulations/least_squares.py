"""Linear regression by least squares: row i has the weight C_i, and there is no regularization."""

import cvxpy as cp

from convexlearn.formulations.base import Features, Formulation, Vector, build_problem


def primal(Phi: Features, y: Vector, C: Vector) -> cp.Problem:
    """Minimize ½ Σ C_i (y_i − f_i)², where f = Φw + b."""
    w, b = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b")
    return build_problem(cp.Minimize(C @ cp.square(y - (Phi @ w + b)) / 2))


def dual(Phi: Features, y: Vector, C: Vector) -> cp.Problem:
    """Maximize yᵀr − ½ Σr²/C over Φᵀr = 0, Σr = 0. The multipliers are w and b, and r = C(y − f)."""
    r = cp.Variable(y.size, name="r")
    objective = y @ r - cp.sum(cp.square(r) / C) / 2
    return build_problem(cp.Maximize(objective), orthogonal=Phi.T @ r == 0, balance=cp.sum(r) == 0)


LEAST_SQUARES = Formulation(
    "least-squares regression",
    primal,
    dual,
    primal_variables={"orthogonal": "w", "balance": "b"},
    dual_takes_features=True,
)
