"""The perceptron as a linear program, y ∈ {−1, +1}. Its optimum is zero exactly when the classes are separable."""

import cvxpy as cp

from convexlearn.formulations.base import Features, Formulation, Vector, build_problem


def primal(Phi: Features, y: Vector, C: Vector) -> cp.Problem:
    """Minimize Cᵀξ over y(Φw + b) ≥ 1 − ξ, ξ ≥ 0. The multipliers of `margin` are α."""
    w, b = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b")
    xi = cp.Variable(y.size, name="xi")
    return build_problem(cp.Minimize(C @ xi), margin=cp.multiply(y, Phi @ w + b) >= 1 - xi, slack=xi >= 0)


def dual(Phi: Features, y: Vector, C: Vector) -> cp.Problem:
    """Maximize Σα over 0 ≤ α ≤ C, Φᵀ(αy) = 0, yᵀα = 0. The multipliers of the equalities are w and b."""
    alpha = cp.Variable(y.size, name="alpha")
    return build_problem(
        cp.Maximize(cp.sum(alpha)),
        lower=alpha >= 0,
        upper=alpha <= C,
        orthogonal=Phi.T @ cp.multiply(y, alpha) == 0,
        balance=y @ alpha == 0,
    )


PERCEPTRON = Formulation(
    "perceptron",
    primal,
    dual,
    multipliers={"alpha": "margin"},
    primal_variables={"orthogonal": "w", "balance": "b"},
    dual_takes_features=True,
)
