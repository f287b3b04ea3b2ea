"""ν-support vector regression: the tube's half-width ε is a variable, and ν weights it in the objective.

With multipliers α, α*, μ, μ* ≥ 0 and f = Φw + b, the Lagrangian is

    ½‖w‖² + νεΣC + Cᵀ(ξ + ξ*) + αᵀ(y − f − ε − ξ) + α*ᵀ(f − y − ε − ξ*) − μᵀξ − μ*ᵀξ*.

Write β = α − α*. It is stationary in w where w = Φᵀβ, in b where Σβ = 0, in ε where Σ(α + α*) = νΣC, and in
the slacks where α, α* ≤ C. What remains is yᵀβ − ½‖w‖², the dual's objective.

Schölkopf, Smola, Williamson and Bartlett (2000) add ε ≥ 0, which turns the last equality into ≤. For ν ≤ 1
the optimal value is the same: for ε < 0, the slacks increase by at least as much as νεΣC decreases.
ν bounds the fraction of rows outside the tube from above and, if ε > 0, that of support vectors from below.
"""

import cvxpy as cp

from convexlearn.formulations.base import Features, Formulation, Gram, Scalar, Vector, build_problem


def primal(Phi: Features, y: Vector, C: Vector, nu: Scalar) -> cp.Problem:
    """Minimize ½‖w‖² + νεΣC + Cᵀ(ξ + ξ*) over −ε − ξ* ≤ y − (Φw + b) ≤ ε + ξ and ξ, ξ* ≥ 0.

    The multipliers of `above` and `below` are α and α*.
    """
    w, b, epsilon = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b"), cp.Variable(name="epsilon")
    xi, xi_star = cp.Variable(y.size, name="xi"), cp.Variable(y.size, name="xi_star")
    f = Phi @ w + b
    return build_problem(
        cp.Minimize(cp.sum_squares(w) / 2 + nu * cp.sum(C) * epsilon + C @ (xi + xi_star)),
        above=y - f <= epsilon + xi,
        below=f - y <= epsilon + xi_star,
        slack=xi >= 0,
        slack_star=xi_star >= 0,
    )


def dual(K: Gram, y: Vector, C: Vector, nu: Scalar) -> cp.Problem:
    """Maximize yᵀβ − ½ βᵀKβ over 0 ≤ α, α* ≤ C, Σβ = 0, Σ(α + α*) = νΣC, where β = α − α*.

    The multipliers of `balance` and `total` are b and ε, and w = Φᵀβ.
    """
    alpha, alpha_star = cp.Variable(y.size, name="alpha"), cp.Variable(y.size, name="alpha_star")
    beta = alpha - alpha_star
    return build_problem(
        cp.Maximize(y @ beta - cp.quad_form(beta, K) / 2),
        lower=alpha >= 0,
        upper=alpha <= C,
        lower_star=alpha_star >= 0,
        upper_star=alpha_star <= C,
        balance=cp.sum(beta) == 0,
        total=cp.sum(alpha + alpha_star) == nu * cp.sum(C),
    )


NU_TUBE = Formulation(
    "nu-SVR",
    primal,
    dual,
    multipliers={"alpha": "above", "alpha_star": "below"},
    primal_variables={"balance": "b", "total": "epsilon"},
)
