"""The ν-support vector classifier: the margin ρ is a variable, and ν weights it in the objective. y ∈ {−1, +1}.

Row i has the sample weight s_i = `weight`[i], and S = Σs. Schölkopf, Smola, Williamson and Bartlett (2000) divide
the losses by S; here w, b, ρ and α are S times theirs. With multipliers α, μ ≥ 0 the Lagrangian is

    ½‖w‖² − νSρ + sᵀξ − αᵀ(y(Φw + b) − ρ + ξ) − μᵀξ.

It is stationary in w where w = Φᵀ(αy), in b where yᵀα = 0, in ρ where Σα = νS, and in ξ where α = s − μ ≤ s.
What remains is −½‖w‖², the dual's objective. At the optimum νSρ = ‖w‖² + sᵀξ, so ρ ≥ 0 needs no constraint,
and ρ = 0 only if w = 0.

Only a row with α_i = s_i can have ξ_i > 0, and only one with α_i > 0 is a support vector. So Σα = νS puts ν
between the fraction of margin errors and the fraction of support vectors.
"""

import cvxpy as cp

from convexlearn.arrays import Floats
from convexlearn.formulations.base import Features, Formulation, Gram, Scalar, Vector, build_problem


def primal(Phi: Features, y: Vector, weight: Vector, nu: Scalar) -> cp.Problem:
    """Minimize ½‖w‖² − νSρ + sᵀξ over y(Φw + b) ≥ ρ − ξ, ξ ≥ 0. The multipliers of `margin` are α."""
    w, b, rho = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b"), cp.Variable(name="rho")
    xi = cp.Variable(y.size, name="xi")
    objective = cp.sum_squares(w) / 2 - nu * cp.sum(weight) * rho + weight @ xi
    return build_problem(
        cp.Minimize(objective), margin=cp.multiply(y, Phi @ w + b) >= rho - xi, slack=xi >= 0
    )


def dual(K: Gram, y: Vector, weight: Vector, nu: Scalar) -> cp.Problem:
    """Maximize −½ (αy)ᵀK(αy) over 0 ≤ α ≤ s, yᵀα = 0, νS = Σα.

    The multipliers of `balance` and `total` are b and ρ, and w = Φᵀ(αy).
    """
    alpha = cp.Variable(y.size, name="alpha")
    return build_problem(
        cp.Maximize(-cp.quad_form(cp.multiply(y, alpha), K) / 2),
        lower=alpha >= 0,
        upper=alpha <= weight,
        balance=y @ alpha == 0,
        total=nu * cp.sum(weight) == cp.sum(alpha),
    )


def compute_largest_nu(class_totals: Floats) -> float:
    """Return the largest feasible ν. Each class must supply half of Σα = νS, so the most imbalanced pair sets it."""
    return float(2 * class_totals.min() / (class_totals.min() + class_totals.max()))


NU_MARGIN = Formulation(
    "nu-SVM",
    primal,
    dual,
    multipliers={"alpha": "margin"},
    primal_variables={"balance": "b", "total": "rho"},
    unit="rho",
    zero_weights_message=(
        "nu={nu:g} is too small for classes that overlap this much: the optimum has w = 0 and rho = 0 to "
        "float64 precision, which defines no classifier. Increase nu, or use a more flexible kernel."
    ),
)
