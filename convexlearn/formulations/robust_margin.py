"""The robust support vector machine: row i may lie anywhere in φ_i + r_i U, and incurs its worst-case loss.

The worst case decreases y_i f_i by r_i h(w), where h(w) is the largest ⟨w, δ⟩ over δ in U. With error bars σ:

    ball        ‖δ‖ ≤ 1         h(w) = ‖w‖
    box         |δ| ≤ σ         h(w) = σᵀ|w|
    ellipsoid   ‖δ / σ‖ ≤ 1     h(w) = ‖σw‖

Each dual maximizes Σα − ½ d² over 0 ≤ α ≤ C, yᵀα = 0, where d is the distance from u = Φᵀ(αy) to the set
(rᵀα) U. Then w is u minus its projection onto that set.
"""

from collections.abc import Callable

import cvxpy as cp

from convexlearn.formulations.base import Features, Formulation, Vector, build_problem


def _build_primal(
    Phi: Features, y: Vector, C: Vector, r: Vector, h: Callable[..., cp.Expression]
) -> cp.Problem:
    """Minimize ½‖w‖² + Cᵀξ over y(Φw + b) − r h(w) ≥ 1 − ξ, ξ ≥ 0. The multipliers of `margin` are α."""
    w, b = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b")
    xi = cp.Variable(y.size, name="xi")
    margin = cp.multiply(y, Phi @ w + b) - r * h(w) >= 1 - xi
    return build_problem(cp.Minimize(cp.sum_squares(w) / 2 + C @ xi), margin=margin, slack=xi >= 0)


def _build_dual(
    alpha: cp.Variable, y: Vector, C: Vector, squared_distance: cp.Expression, **constraints: cp.Constraint
) -> cp.Problem:
    objective = cp.Maximize(cp.sum(alpha) - squared_distance / 2)
    return build_problem(objective, lower=alpha >= 0, upper=alpha <= C, balance=y @ alpha == 0, **constraints)


def ball_primal(Phi: Features, y: Vector, C: Vector, r: Vector) -> cp.Problem:
    return _build_primal(Phi, y, C, r, cp.norm2)


def ball_dual(Phi: Features, y: Vector, C: Vector, r: Vector) -> cp.Problem:
    """d = max(0, ‖u‖ − rᵀα)."""
    alpha = cp.Variable(y.size, name="alpha")
    u = Phi.T @ cp.multiply(y, alpha)
    return _build_dual(alpha, y, C, cp.square(cp.pos(cp.norm2(u) - r @ alpha)))


def box_primal(Phi: Features, y: Vector, C: Vector, r: Vector, sigma: Vector) -> cp.Problem:
    return _build_primal(Phi, y, C, r, lambda w: sigma @ cp.abs(w))


def box_dual(Phi: Features, y: Vector, C: Vector, r: Vector, sigma: Vector) -> cp.Problem:
    """d = ‖max(0, |u| − σ rᵀα)‖."""
    alpha = cp.Variable(y.size, name="alpha")
    u = Phi.T @ cp.multiply(y, alpha)
    return _build_dual(alpha, y, C, cp.sum_squares(cp.pos(cp.abs(u) - sigma * (r @ alpha))))


def ellipsoid_primal(Phi: Features, y: Vector, C: Vector, r: Vector, sigma: Vector) -> cp.Problem:
    return _build_primal(Phi, y, C, r, lambda w: cp.norm2(cp.multiply(sigma, w)))


def ellipsoid_dual(Phi: Features, y: Vector, C: Vector, r: Vector, sigma: Vector) -> cp.Problem:
    """d is the minimum of ‖u − σq‖ over ‖q‖ ≤ rᵀα."""
    alpha, q = cp.Variable(y.size, name="alpha"), cp.Variable(sigma.size, name="q")
    u = Phi.T @ cp.multiply(y, alpha)
    return _build_dual(alpha, y, C, cp.sum_squares(u - cp.multiply(sigma, q)), reach=cp.norm2(q) <= r @ alpha)


ROBUST_MARGIN = {
    uncertainty_set: Formulation(
        f"robust SVM ({uncertainty_set})",
        primal,
        dual,
        {"alpha": "margin"},
        dual_takes_features=True,
        is_template=False,
    )
    for uncertainty_set, primal, dual in (
        ("ball", ball_primal, ball_dual),
        ("box", box_primal, box_dual),
        ("ellipsoid", ellipsoid_primal, ellipsoid_dual),
    )
}
