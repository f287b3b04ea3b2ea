"""Softmax regression: class k has the score f_k and a probability proportional to exp(f_k).

Y has a column for each class, and a 1 where a row belongs to it. w and b have a column for each class too.
"""

import cvxpy as cp

from convexlearn.formulations.base import Features, Formulation, Vector, build_problem


def build_loss(f: cp.Expression, Y: cp.Constant, C: Vector) -> cp.Expression:
    """Return Σ C_i (log Σ_k exp(f_ik) − the score of row i's own class)."""
    return C @ (cp.log_sum_exp(f, axis=1) - cp.sum(cp.multiply(Y, f), axis=1))


def build_entropy(p: cp.Variable, C: Vector) -> cp.Expression:
    """Return Σ C_i H(p_i)."""
    return C @ cp.sum(cp.entr(p), axis=1)


def primal(Phi: Features, Y: cp.Constant, C: Vector) -> cp.Problem:
    """Minimize ½‖w‖² + the loss of f = Φw + b."""
    w, b = cp.Variable((Phi.shape[1], Y.shape[1]), name="w"), cp.Variable((1, Y.shape[1]), name="b")
    return build_problem(cp.Minimize(cp.sum_squares(w) / 2 + build_loss(Phi @ w + b, Y, C)))


def dual(Phi: Features, Y: cp.Constant, C: Vector) -> cp.Problem:
    """Maximize Σ C_i H(p_i) − ½‖ΦᵀA‖² over probabilities p_i with ΣA_i = 0, where A_i = C_i (Y_i − p_i).

    The multipliers of `balance` are b, and w = ΦᵀA.
    """
    p = cp.Variable(Y.shape, name="p")
    A = cp.multiply(C[:, None], Y - p)
    objective = build_entropy(p, C) - cp.sum_squares(Phi.T @ A) / 2
    return build_problem(
        cp.Maximize(objective), simplex=cp.sum(p, axis=1) == 1, balance=cp.sum(A, axis=0) == 0
    )


def unpenalized_primal(Phi: Features, Y: cp.Constant, C: Vector) -> cp.Problem:
    """Minimize the loss alone: maximum likelihood."""
    w, b = cp.Variable((Phi.shape[1], Y.shape[1]), name="w"), cp.Variable((1, Y.shape[1]), name="b")
    return build_problem(cp.Minimize(build_loss(Phi @ w + b, Y, C)))


def unpenalized_dual(Phi: Features, Y: cp.Constant, C: Vector) -> cp.Problem:
    """Maximize the entropy over probabilities with ΦᵀA = 0, ΣA_i = 0. The multipliers are w and b."""
    p = cp.Variable(Y.shape, name="p")
    A = cp.multiply(C[:, None], Y - p)
    return build_problem(
        cp.Maximize(build_entropy(p, C)),
        simplex=cp.sum(p, axis=1) == 1,
        orthogonal=Phi.T @ A == 0,
        balance=cp.sum(A, axis=0) == 0,
    )


SOFTMAX = Formulation("softmax regression", primal, dual, dual_takes_features=True)
UNPENALIZED_SOFTMAX = Formulation(
    "unpenalized softmax regression",
    unpenalized_primal,
    unpenalized_dual,
    primal_variables={"orthogonal": "w", "balance": "b"},
    dual_takes_features=True,
)
