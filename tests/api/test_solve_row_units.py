"""Rows of one constraint in different units, and slacks that presolve eliminates."""

import tracemalloc
from contextlib import suppress

import cvxpy as cp
import numpy as np
import pytest

import convexlearn as cl

rng = np.random.default_rng(0)
X, targets = rng.normal(size=(40, 3)), rng.normal(size=40)


def build_program(seed, is_rescaled):
    """Return a small LP or QP, whose value does not depend on `is_rescaled`."""
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(5, 3)) * (rng.random((5, 3)) < 0.8)
    b, c = (rng.normal(size=5) + 0.7) * (rng.random(5) < 0.8), rng.normal(size=3)
    rows, columns = (10.0 ** (is_rescaled * rng.choice([-9, 0, 9], size)) for size in A.shape)
    v = cp.Variable(3)
    penalty = [cp.sum_squares, lambda x: 3 * cp.norm1(x)][seed % 2](cp.multiply(columns, v))
    return cp.Problem(
        cp.Minimize(1 + (c * columns) @ v + penalty), [(rows[:, None] * A * columns) @ v <= rows * b]
    )


@pytest.mark.parametrize("seed", range(30))
def test_a_small_row_beside_a_large_one_is_enforced(seed):
    expected, problem = build_program(seed, False).solve(cp.CLARABEL), build_program(seed, True)
    with suppress(cl.InfeasibleError):
        cl.solve(problem)
    assert problem.value == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("atom", [cp.abs, cp.pos, cp.square, cp.logistic, cp.exp, cp.huber])
def test_a_slack_that_bounds_an_atom_gets_its_value_and_multiplier(atom):
    w, slack = cp.Variable(3), cp.Variable(40)
    problem = cp.Problem(cp.Minimize(2 * cp.sum(slack) + cp.sum_squares(w)), [atom(X @ w - targets) <= slack])
    expected_value, expected_slack = problem.solve(cp.CLARABEL), slack.value
    result = cl.solve(problem)
    assert (result.value, result.reason) == (pytest.approx(expected_value, rel=1e-6), "")
    assert slack.value == pytest.approx(expected_slack, abs=2e-3)
    assert problem.constraints[0].dual_value == pytest.approx(2)
    assert cl.check_kkt(problem).ok


def test_check_kkt_rejects_a_violated_equality_whose_multiplier_is_zero():
    w, slack = cp.Variable(3), cp.Variable(40)
    objective = cp.Minimize(cp.sum_squares(w - 1) + cp.sum(cp.pos(1 - X @ w)))
    problem = cp.Problem(objective, [2 * slack == X @ w, slack <= 100])
    cl.solve(problem)
    assert cl.check_kkt(problem).ok
    slack.value = slack.value + 0.5
    assert "primal_feasibility" in cl.check_kkt(problem).violated


def test_a_constraint_that_contradicts_the_domain_of_an_entropy_is_infeasible():
    p = cp.Variable(3)
    problem = cp.Problem(cp.Maximize(cp.sum(cp.entr(p))), [cp.sum(p) == -2])
    with pytest.raises(cl.InfeasibleError):
        cl.solve(problem)
    assert (problem.status, problem.value) == (cp.INFEASIBLE, -np.inf)


def test_an_indefinite_quadratic_form_is_not_called_a_kernel():
    x = cp.Variable(2)
    with pytest.raises(cl.NotConvexError, match="quad_form"):
        cl.solve(
            cp.Problem(cp.Minimize(cp.quad_form(x, np.array([[1, 2], [2, 1]]), assume_PSD=True)), [x >= 1])
        )


def test_weights_that_several_constraints_fix_at_zero_are_exact():
    constraints = {"zero": lambda v: [v.w[0] + v.w[1] == 0, v.w[0] - v.w[1] == 0]}
    model = cl.LogisticRegression(constraints=constraints).fit(X * [1, 30, 0.2], targets > 0)
    assert (model.solver_, model.coef_[0, :2].tolist()) == ("newton", [0, 0])


def test_a_separable_problem_has_exact_zeros_and_bounds():
    w = cp.Variable(4)
    objective = cp.sum_squares(w - np.array([3, 0.2, -3, 1.5])) / 2 + cp.norm1(w)
    problem = cp.Problem(cp.Minimize(objective), [w <= 0.7])
    assert cl.solve(problem).reason == ""
    assert w.value == pytest.approx([0.7, 0, -2, 0.5], rel=1e-12, abs=0)  # Soft thresholding, then clipping.
    assert problem.constraints[0].dual_value == pytest.approx([1.3, 0, 0, 0])
    assert cl.check_kkt(problem).ok


def test_check_kkt_rejects_a_point_without_forming_a_linear_gram_matrix():
    y = np.resize([1.0, -1.0], 2000)
    K = cl.Gram(np.random.default_rng(0).normal(size=(len(y), 2)) + y[:, None], "linear")
    alpha = cp.Variable(len(y))
    objective = cp.sum(alpha) - cp.quad_form(cp.multiply(y, alpha), K) / 2
    problem = cp.Problem(cp.Maximize(objective), [alpha >= 0, alpha <= 1, y @ alpha == 0])
    cl.solve(problem)
    alpha.value = 0.99 * alpha.value
    tracemalloc.start()
    is_certified, peak_bytes = cl.check_kkt(problem).ok, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not is_certified
    assert peak_bytes < 8 * len(y) ** 2 / 2
