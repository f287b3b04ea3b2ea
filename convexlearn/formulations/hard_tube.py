"""Hard-tube support vector regression: the flattest function that is within ε of every target."""

import cvxpy as cp

from convexlearn.errors import InfeasibleError
from convexlearn.formulations.base import Features, Formulation, Gram, Scalar, Vector, Witness, build_problem
from convexlearn.table import format_rounded_up


def primal(Phi: Features, y: Vector, epsilon: Scalar) -> cp.Problem:
    """Minimize ½‖w‖² over |y − (Φw + b)| ≤ ε. The multipliers of `above` and `below` are α and α*."""
    w, b = cp.Variable(Phi.shape[1], name="w"), cp.Variable(name="b")
    f = Phi @ w + b
    return build_problem(cp.Minimize(cp.sum_squares(w) / 2), above=y - f <= epsilon, below=f - y <= epsilon)


def dual(K: Gram, y: Vector, epsilon: Scalar) -> cp.Problem:
    """Maximize yᵀβ − εΣ(α + α*) − ½ βᵀKβ over α, α* ≥ 0, Σβ = 0, where β = α − α*.

    The multiplier of `balance` is b, and w = Φᵀβ.
    """
    alpha, alpha_star = cp.Variable(y.size, name="alpha"), cp.Variable(y.size, name="alpha_star")
    beta = alpha - alpha_star
    objective = y @ beta - epsilon * cp.sum(alpha + alpha_star) - cp.quad_form(beta, K) / 2
    return build_problem(
        cp.Maximize(objective), lower=alpha >= 0, lower_star=alpha_star >= 0, balance=cp.sum(beta) == 0
    )


def explain_infeasibility(
    witness: Witness, violation: float, epsilon: float, **data: object
) -> InfeasibleError:
    """Return the error. `epsilon` must increase by `violation`, the minimum over all functions."""
    # The factor keeps a rounding error from incrementing the last digit.
    min_epsilon = format_rounded_up((epsilon + violation) * (1 - 1e-14), 10)
    return InfeasibleError(
        f"No function fits every target within epsilon={epsilon:.10g}: the smallest feasible epsilon is "
        f"{min_epsilon}, set by {witness.describe_rows()}. "
        "Raise epsilon, or use SVR with a finite C.",
        witness=witness,
        smallest_epsilon=epsilon + violation,
    )


HARD_TUBE = Formulation(
    "hard-tube SVR",
    primal,
    dual,
    multipliers={"alpha": "above", "alpha_star": "below"},
    explain_infeasibility=explain_infeasibility,
)
