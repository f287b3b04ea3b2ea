"""`cl.solve` on primals with random losses, penalties and constraints, against Clarabel."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from clarabel_comparison import TIGHT_OPTIONS, assert_matches_clarabel
from numpy.testing import assert_allclose
from textbook import measure_peak_bytes

import convexlearn as cl

N, D = 25, 4


class PrimalParts:
    """Seeded data, and the variables and expressions from which a primal is built."""

    def __init__(self, seed, density=1.0):
        self.rng = rng = np.random.default_rng(seed)
        self.X = rng.normal(size=(N, D)) * (rng.random((N, D)) < density)
        self.target = self.X[:, 0] + rng.normal(size=N)
        self.y, self.C = np.sign(self.target), rng.uniform(0.3, 2, N)
        self.w, self.b = cp.Variable(D), cp.Variable()
        self.xi, self.xi_star, self.nonneg_xi = cp.Variable(N), cp.Variable(N), cp.Variable(N, nonneg=True)
        self.f = self.X @ self.w + self.b
        self.margin, self.r = cp.multiply(self.y, self.f), self.target - self.f


LOSSES = {
    "hinge": lambda p: (p.C @ p.xi, [p.margin >= 1 - p.xi, p.xi >= 0]),
    "hinge atom": lambda p: (p.C @ cp.pos(1 - p.margin), []),
    "hinge attribute": lambda p: (p.C @ p.nonneg_xi, [p.margin + p.nonneg_xi >= 1]),
    "scaled hinge": lambda p: (p.C @ p.xi, [3 * p.xi >= -1, p.margin >= 1 - 2 * p.xi]),
    "mirrored hinge": lambda p: (-p.C @ p.xi, [p.margin >= 1 + p.xi, p.xi <= 0]),
    "tube": lambda p: (
        p.C @ (p.xi + p.xi_star),
        [p.r <= 0.3 + p.xi, -p.r <= 0.3 + p.xi_star, p.xi >= 0, p.xi_star >= 0],
    ),
    "tube atom": lambda p: (p.C @ cp.pos(cp.abs(p.r) - 0.3), []),
    "tube, one slack": lambda p: (p.C @ p.xi, [cp.abs(p.r) <= 0.3 + p.xi, 2 * p.xi >= 0]),
    "zero-width tube": lambda p: (p.C @ p.xi, [p.r <= p.xi, -p.r <= p.xi, p.xi >= 0]),
    "squared tube": lambda p: (cp.sum_squares(cp.pos(cp.abs(p.r) - 0.3)), []),
    "absolute": lambda p: (p.C @ cp.abs(p.r), []),
    "quantile": lambda p: (cp.sum(cp.maximum(0.3 * p.r, -0.7 * p.r)), []),
    "squared": lambda p: (p.C @ cp.square(p.xi) / 2, [p.target == p.f + p.xi]),
    "squared atom": lambda p: (cp.sum_squares(p.r), []),
    "scaled squared": lambda p: (cp.sum_squares(cp.multiply(p.C, p.xi)) + p.y @ p.xi, [2 * p.xi == p.r]),
    "squared hinge": lambda p: (p.C @ cp.square(p.xi), [p.margin >= 1 - p.xi]),
    "squared hinge, lower bound": lambda p: (
        p.C @ cp.square(p.xi) - cp.sum(p.xi),
        [p.margin >= 1 - p.xi, p.xi >= 0],
    ),
    "squared hinge atom": lambda p: (cp.sum_squares(cp.multiply(p.C, cp.pos(1 - p.margin))), []),
    "huber": lambda p: (cp.sum(cp.huber(p.r, 0.5)), []),
    "hinge and square": lambda p: (p.C @ p.xi + cp.sum_squares(p.xi), [p.margin >= 1 - p.xi, p.xi >= 0]),
    "negative tube": lambda p: (p.C @ p.xi, [p.r + 0.3 <= p.xi, 0.3 - p.r <= p.xi, p.xi >= 0]),
    "three pieces": lambda p: (p.C @ cp.maximum(p.r - 0.2, -2 * p.r - 0.2, 0), []),
    "bounded slack": lambda p: (p.C @ p.xi, [p.margin >= 1 - p.xi, p.xi >= 0, p.xi <= 1.5]),
}
PENALTIES = [
    lambda p: cp.sum_squares(p.w) / 2,
    lambda p: 2 * cp.norm1(p.w),
    lambda p: 2 * cp.norm1(p.w) + cp.sum_squares(p.w),
    lambda p: cp.sum_squares(p.w - 1) + p.X[0] @ p.w + 3,
    lambda p: (
        cp.sum_squares(cp.multiply(p.C[:D], p.w)) + cp.Parameter(nonneg=True, value=2) * cp.norm_inf(p.w)
    ),
]
CONSTRAINTS = [
    lambda p: [],
    lambda p: [p.w[0] <= 0.1],
    lambda p: [p.w >= 0.05, p.w[0] <= 0.3],
    lambda p: [cp.norm_inf(p.w) <= 0.25],
    lambda p: [cp.abs(p.w[:2]) <= 0.2],
    lambda p: [cp.abs(p.X[:, 0] @ p.f) <= 0.5],
    lambda p: [cp.abs(p.f) <= 0.7],
    lambda p: [cp.sum(p.w) == 1, p.w[1] == 0.2],
]


@pytest.mark.parametrize(
    ("loss", "penalty_index"),
    [
        pytest.param(loss, index, marks=[] if (loss_index - index) % 5 in (0, 2) else pytest.mark.slow)
        for loss_index, loss in enumerate(LOSSES)
        for index in range(len(PENALTIES))
    ],
)
def test_a_random_primal_runs_our_solvers(loss, penalty_index):
    parts = PrimalParts([penalty_index, *loss.encode()])
    cost, constraints = LOSSES[loss](parts)
    cost += PENALTIES[penalty_index](parts)
    constraints += CONSTRAINTS[parts.rng.integers(len(CONSTRAINTS))](parts)
    objective = cp.Minimize(cost) if parts.rng.random() < 0.7 else cp.Maximize(-cost)
    assert assert_matches_clarabel(cp.Problem(objective, constraints)).reason == ""


@pytest.mark.parametrize("loss", LOSSES)
def test_sparse_columns_are_not_mistaken_for_slacks(loss):
    parts = PrimalParts(list(loss.encode()), density=0.06)
    cost, constraints = LOSSES[loss](parts)
    problem = cp.Problem(cp.Minimize(cost + cp.sum_squares(parts.w) + cp.square(parts.b)), constraints)
    result, w = cl.solve(problem, tol=1e-9), parts.w.value
    assert result.reason == ""
    assert_allclose(result.value, problem.solve(cp.CLARABEL, **TIGHT_OPTIONS), rtol=1e-8)
    assert_allclose(w, parts.w.value, atol=1e-4)


def test_a_separable_problem_with_a_repeated_bound_has_its_analytic_solution():
    w = cp.Variable(4)
    cost = cp.sum_squares(w - np.array([3, 0.2, -3, 3])) / 2 + cp.norm1(w)
    bound = w <= np.array([5, np.inf, 5, 0.7])
    cl.solve(cp.Problem(cp.Minimize(cost), [bound, bound]))
    assert_allclose(w.value, [2, 0, -2, 0.7], atol=1e-6)
    assert_allclose(bound.dual_value, [0, 0, 0, 1.3], atol=1e-6)


def test_a_matrix_variable_keeps_its_layout():
    W, target = cp.Variable((3, 2)), np.arange(6.0).reshape(3, 2)
    constraints = [W <= 1.5, cp.sum(W, axis=0) == [1, 4]]
    assert_matches_clarabel(cp.Problem(cp.Minimize(cp.sum_squares(W - target)), constraints))


def test_a_sparse_design_matrix_stays_sparse():
    X, w = sp.random_array((2000, 4000), density=0.001, rng=0, format="csr"), cp.Variable(4000)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(w) + cp.sum(cp.pos(1 - X @ w))))
    assert cl.solve(problem).reason == ""
    peak_bytes = measure_peak_bytes(lambda: cl.solve(problem))
    assert peak_bytes < 8 * np.prod(X.shape) / 2


@pytest.mark.parametrize(
    "build_penalty",
    [cp.norm2, lambda w: cp.pnorm(w, 3), lambda w: cp.sum(w**4), lambda w: -cp.sum(cp.log(w))],
)
def test_an_unsupported_penalty_goes_to_clarabel_with_a_reason(build_penalty):
    parts = PrimalParts(0)
    cost, constraints = LOSSES["hinge"](parts)
    problem = cp.Problem(cp.Minimize(cost + build_penalty(parts.w)), constraints)
    result = cl.solve(problem)
    assert result.solver == "CLARABEL"
    assert result.reason
    assert result.value == pytest.approx(problem.solve(cp.CLARABEL), rel=1e-6)


@pytest.mark.parametrize("constraint_index", [0, 2, 5, 7])
@pytest.mark.parametrize("penalty_index", range(3))
@pytest.mark.parametrize("atom", [cp.logistic, cp.exp])
def test_a_smooth_loss_runs_newton(atom, penalty_index, constraint_index):
    parts = PrimalParts([penalty_index, constraint_index])
    cost = parts.C @ atom(-parts.margin) + PENALTIES[penalty_index](parts)
    problem = cp.Problem(cp.Minimize(cost), CONSTRAINTS[constraint_index](parts))
    assert assert_matches_clarabel(problem).solver == "newton"
