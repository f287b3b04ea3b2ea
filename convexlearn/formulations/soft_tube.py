"""Soft-tube support vector regression: the ε-insensitive loss, weighted by C_i, with ℓ₂ regularization."""

import cvxpy as cp

from convexlearn.formulations.base import Features, Formulation, Gram, Scalar, Vector, build_problem


def primal(Phi: Features, y: Vector, C: Vector, epsilon: Scalar) -> cp.Problem:
    """Minimize ½‖w‖² + Cᵀ(ξ + ξ*) over −ε − ξ* ≤ y − (Φw + b) ≤ ε + ξ and ξ, ξ* ≥ 0.

    The multipliers of `above` and `below` are α and α*.
    """
    w, b = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b")
    xi, xi_star = cp.Variable(y.size, name="xi"), cp.Variable(y.size, name="xi_star")
    f = Phi @ w + b
    return build_problem(
        cp.Minimize(cp.sum_squares(w) / 2 + C @ (xi + xi_star)),
        above=y - f <= epsilon + xi,
        below=f - y <= epsilon + xi_star,
        slack=xi >= 0,
        slack_star=xi_star >= 0,
    )


def dual(K: Gram, y: Vector, C: Vector, epsilon: Scalar) -> cp.Problem:
    """Maximize yᵀβ − εΣ(α + α*) − ½ βᵀKβ over 0 ≤ α, α* ≤ C, Σβ = 0, where β = α − α*.

    The multiplier of `balance` is b, and w = Φᵀβ.
    """
    alpha, alpha_star = cp.Variable(y.size, name="alpha"), cp.Variable(y.size, name="alpha_star")
    beta = alpha - alpha_star
    return build_problem(
        cp.Maximize(y @ beta - epsilon * cp.sum(alpha + alpha_star) - cp.quad_form(beta, K) / 2),
        lower=alpha >= 0,
        upper=alpha <= C,
        lower_star=alpha_star >= 0,
        upper_star=alpha_star <= C,
        balance=cp.sum(beta) == 0,
    )


SOFT_TUBE = Formulation("soft-tube SVR", primal, dual, multipliers={"alpha": "above", "alpha_star": "below"})
