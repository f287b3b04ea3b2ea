"""The assumptions that `cvxpy_internals.py` and the reader make about CVXPY."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from convexlearn import cvxpy_internals as internals


class CountingConstant(internals.LazyConstant):
    def __init__(self):
        super().__init__((2, 2), "A")
        self.read_count = 0

    def materialize(self):
        self.read_count += 1
        return np.array([[2.0, 1], [1, 3]])


def build_projection():
    """Return a projection of (3, 0). Its solution is (1, 1), with the multipliers (6, 0) and −2."""
    x = cp.Variable(2)
    upper_bound, total = x <= np.array([1, 5]), cp.sum(x) == 2
    return (
        cp.Problem(cp.Minimize(cp.sum_squares(x - np.array([3, 0]))), [upper_bound, total]),
        x,
        upper_bound,
        total,
    )


def test_a_lazy_constant_is_read_only_when_a_solver_needs_it():
    A, x = CountingConstant(), cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(2 * A.T @ x)), [A @ x == np.array([3, 4])])
    assert A.read_count == 0
    problem.solve(cp.CLARABEL)
    assert_allclose(x.value, [1, 1], atol=1e-7)


def test_a_lazy_constant_has_every_field_of_a_constant():
    assert vars(cp.Constant(np.eye(2))).keys() - vars(CountingConstant()).keys() == {"_value"}


def test_each_spelling_builds_the_expected_node():
    x, column, A = cp.Variable(2), cp.Variable((2, 1)), cp.Constant(np.eye(2))
    spellings = {
        "variable": [x],
        "constant": [A, cp.Parameter()],
        "add": [x + 1, x - x],
        "negate": [-x],
        "multiply": [2 * x, cp.multiply(x, np.ones(2))],
        "divide": [x / 2],
        "matmul": [A @ x, np.ones(2) @ x],
        "broadcast": [(x + 1).args[1], cp.broadcast_to(x, (3, 2))],
        "reshape": [column.flatten("F")],
        "transpose": [column.T],
        "wrap": [cp.quad_form(x, A, assume_PSD=True).args[1]],
        "diagonal": [cp.diag(A)],
        "sum": [cp.sum(x)],
        "max": [cp.norm(column, 1)],
        "abs": [cp.abs(x)],
        "norm1": [cp.norm(x, 1)],
        "logistic": [cp.logistic(x)],
        "log_sum_exp": [cp.log_sum_exp(column, axis=1)],
        "pnorm": [cp.norm(x)],
        "power": [cp.square(x), x**2],
        "quad_over_lin": [cp.sum_squares(x)],
        "quad_form": [cp.quad_form(x, A), x @ A @ x],
        "equality": [x == 0, cp.Zero(x)],
        "at_most": [x <= 0, x >= 0],
        "at_least": [cp.NonNeg(x)],
        None: [cp.cummax(x), CountingConstant()],
    }
    for kind, nodes in spellings.items():
        assert {internals.get_node_kind(node) for node in nodes} == {kind}
    assert (cp.square(x).p.value, cp.norm(x).p, column.T.axes, cp.diag(A).k) == (2, 2, None, 0)


def test_variables_are_numbered_in_order_and_declare_only_what_was_set():
    plain, signed, boxed = cp.Variable(2), cp.Variable(2, nonneg=True), cp.Variable(2, bounds=[None, 1])
    assert plain.id < signed.id < boxed.id
    assert internals.get_declared_attributes(plain) == {}
    assert internals.get_declared_attributes(signed) == {"nonneg": True}
    lower, upper = internals.get_declared_attributes(boxed)["bounds"]
    assert_array_equal(lower, -np.inf)
    assert_array_equal(upper, 1)


@pytest.mark.parametrize("objective", [cp.Minimize, lambda cost: cp.Maximize(-cost)])
def test_multipliers_belong_to_left_minus_right_in_either_sense(objective):
    problem, _, upper_bound, total = build_projection()
    cp.Problem(objective(problem.objective.expr), problem.constraints).solve(cp.CLARABEL)
    assert_allclose([*upper_bound.dual_value, total.dual_value], [6, 0, -2], atol=1e-6)


def test_store_solution_leaves_a_solved_problem_and_evaluates_nothing():
    A, x = CountingConstant(), cp.Variable(2)
    lower_bound, total = x >= 0, cp.sum(x) == 2
    problem = cp.Problem(cp.Minimize(cp.sum_squares(A @ x)), [lower_bound, total])
    internals.store_solution(
        problem, {x: np.ones(2)}, {lower_bound.id: np.zeros(2), total.id: np.array(-3.0)}, 25.0
    )
    assert (problem.value, problem.status, problem.solution.opt_val, A.read_count) == (25, cp.OPTIMAL, 25, 0)
    assert (list(x.value), list(lower_bound.dual_value), total.dual_value) == ([1, 1], [0, 0], -3)
    assert isinstance(total.dual_value, float)


def test_backends_are_listed_matched_and_run():
    problem, x, upper_bound, _ = build_projection()
    assert {"CLARABEL", "OSQP"} <= set(internals.list_accepting_solvers(problem))
    assert "OSQP" not in internals.list_accepting_solvers(cp.Problem(cp.Minimize(cp.norm(x))))
    status, iterations = internals.run_cvxpy_solver(problem, "CLARABEL", {})
    assert status == cp.OPTIMAL
    assert iterations > 0
    assert_allclose([*x.value, *upper_bound.dual_value], [1, 1, 6, 0], atol=1e-6)


def test_the_status_can_be_set_without_touching_the_value():
    x = cp.Variable()
    problem = cp.Problem(cp.Minimize(x), [x >= 2])
    problem.solve("CLARABEL")
    internals.set_status(problem, cp.USER_LIMIT)
    assert (problem.status, problem.value) == ("user_limit", pytest.approx(2))
