"""The one-class SVM: the hyperplane that separates most rows from the origin with the maximum margin.

Row i has the weight s_i = `weight`[i], and S = Σs. Schölkopf, Platt, Shawe-Taylor, Smola and Williamson (2001)
have Σα = 1 and an offset ρ; here w and α are νS times theirs, and b = −νSρ. With multipliers α, μ ≥ 0 the
Lagrangian is

    ½‖w‖² + νSb + sᵀξ − αᵀ(Φw + b + ξ) − μᵀξ.

It is stationary in w where w = Φᵀα, in b where Σα = νS, and in ξ where α = s − μ ≤ s. What remains is −½‖w‖²,
the dual's objective. ν lies between the fraction of outliers and the fraction of support vectors.
"""

import cvxpy as cp

from convexlearn.formulations.base import Features, Formulation, Gram, Scalar, Vector, build_problem


def primal(Phi: Features, weight: Vector, nu: Scalar) -> cp.Problem:
    """Minimize ½‖w‖² + νSb + sᵀξ over Φw + b ≥ −ξ, ξ ≥ 0. The multipliers of `inside` are α."""
    w, b = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b")
    xi = cp.Variable(weight.size, name="xi")
    objective = cp.sum_squares(w) / 2 + nu * cp.sum(weight) * b + weight @ xi
    return build_problem(cp.Minimize(objective), inside=Phi @ w + b >= -xi, slack=xi >= 0)


def dual(K: Gram, weight: Vector, nu: Scalar) -> cp.Problem:
    """Maximize −½ αᵀKα over 0 ≤ α ≤ s, Σα = νS. The multiplier of `total` is b, and w = Φᵀα."""
    alpha = cp.Variable(weight.size, name="alpha")
    return build_problem(
        cp.Maximize(-cp.quad_form(alpha, K) / 2),
        lower=alpha >= 0,
        upper=alpha <= weight,
        total=cp.sum(alpha) == nu * cp.sum(weight),
    )


ONE_CLASS = Formulation(
    "one-class SVM",
    primal,
    dual,
    multipliers={"alpha": "inside"},
    primal_variables={"total": "b"},
    zero_weights_message=(
        "With nu={nu:g} the rows surround the origin of feature space, so no hyperplane separates them from it: the "
        'optimum has w = 0 and rho = 0 to float64 precision. Use kernel="rbf", or increase nu.'
    ),
)
