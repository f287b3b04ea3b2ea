"""Seeded random convex problems, written with many different atoms."""

import cvxpy as cp
import numpy as np

KINDS = ["lp", "qp", "soc", "lasso", "huber", "atoms", "attributes", "matrix", "maximize", "exact", "hinge"]


def build_random_problem(kind, seed):
    """Return a feasible, bounded problem and one of its variables."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(2, 8))
    m = n + int(rng.integers(2, 12))
    A, c, interior_point = rng.normal(size=(m, n)), rng.normal(size=n), rng.uniform(0.1, 0.5, n)
    b, targets = A @ interior_point + rng.uniform(0.1, 1, m), 3 * rng.normal(size=m)
    x = cp.Variable(n, name="x")
    rows = (A @ x <= b).set_label("rows")
    if kind == "lp":
        objective, constraints = c @ x, [rows, x >= -2, x <= 2, cp.sum(x) == interior_point.sum()]
    elif kind == "qp":
        objective, constraints = cp.quad_form(x, A.T @ A) / 2 + 20 * c @ x, [rows]
    elif kind == "soc":
        tails = cp.vstack([A @ (x - interior_point), targets])
        objective = c @ x
        axis = seed % 2
        constraints = [
            cp.SOC(cp.sum(x) + 1, x),
            cp.SOC(abs(targets) + 1, tails.T if axis else tails, axis=axis),
        ]
    elif kind == "lasso":
        weight = cp.Parameter(nonneg=True, value=0.7)
        objective, constraints = cp.sum_squares(A @ x - targets) + weight * weight * cp.norm1(x), [rows]
    elif kind == "huber":
        objective, constraints = cp.sum(cp.huber(A @ x - targets)) + cp.norm(x), [cp.norm_inf(x) <= 0.3]
    elif kind == "atoms":
        objective = cp.max(A @ x - targets) + 3 * c @ x
        constraints = [cp.norm(x) <= 1.5, cp.abs(x) <= 1, cp.sum_squares(x) <= 9, cp.sum(cp.pos(x)) <= 1]
    elif kind == "attributes":
        x, t = cp.Variable(n, nonneg=True, name="x"), cp.Variable(n, bounds=[-1, 0.2])
        objective, constraints = cp.sum_squares(x - c) + c @ t, [cp.sum(x) == 1]
    elif kind == "matrix":
        x = cp.Variable((n, 3), name="x")
        objective = cp.norm(A @ x - rng.normal(size=(m, 3)), "fro") + cp.sum(cp.norm(x, 2, axis=1)) / 9
        constraints = [x >= -rng.uniform(0, 0.1, (n, 3)), cp.sum(x, axis=0) == 1]
    elif kind == "maximize":
        return cp.Problem(cp.Maximize(cp.min(b - A @ x) - cp.sum_squares(x) + 5), [cp.sum(x) == 1]), x
    elif kind == "exact":
        loss = [cp.norm, cp.norm1, cp.sum_squares, cp.norm_inf][seed % 4]
        objective, constraints = loss(A @ x - A @ interior_point), [x >= 0]
    else:
        objective, constraints = cp.sum(cp.pos(1 - cp.multiply(np.sign(A @ c), A @ x))), []
    return cp.Problem(cp.Minimize(objective), constraints), x
