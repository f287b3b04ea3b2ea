"""The hard-margin support vector machine: the maximum-margin separator of two classes, y ∈ {−1, +1}."""

import cvxpy as cp

from convexlearn.errors import InfeasibleError
from convexlearn.formulations.base import Features, Formulation, Gram, Vector, Witness, build_problem


def primal(Phi: Features, y: Vector) -> cp.Problem:
    """Minimize ½‖w‖² with every row at a margin of at least 1. The multipliers of `margin` are α."""
    w, b = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b")
    return build_problem(cp.Minimize(cp.sum_squares(w) / 2), margin=cp.multiply(y, Phi @ w + b) >= 1)


def dual(K: Gram, y: Vector) -> cp.Problem:
    """Maximize Σα − ½ (αy)ᵀK(αy) over α ≥ 0, yᵀα = 0. The multiplier of `balance` is b, and w = Φᵀ(αy)."""
    alpha = cp.Variable(y.size, name="alpha")
    objective = cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), K) / 2
    return build_problem(cp.Maximize(objective), lower=alpha >= 0, balance=y @ alpha == 0)


def explain_infeasibility(witness: Witness, violation: float, **data: object) -> InfeasibleError:
    """Return the error. The dual is unbounded exactly when the convex hulls of the classes intersect."""
    return InfeasibleError(
        "The classes are not separable, so no hard margin exists: to within rounding, their convex hulls in "
        f"feature space share a point, a weighted mean of {witness.describe_rows()} (see the error's `witness`). "
        "Use SVC with a finite C.",
        witness=witness,
    )


HARD_MARGIN = Formulation(
    "hard-margin SVM",
    primal,
    dual,
    multipliers={"alpha": "margin"},
    explain_infeasibility=explain_infeasibility,
)
