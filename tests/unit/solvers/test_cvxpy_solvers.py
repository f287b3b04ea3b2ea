import cvxpy as cp
import numpy as np
import pytest

from convexlearn.cvxpy_internals import LazyConstant, list_accepting_solvers
from convexlearn.solvers.cvxpy_solvers import check_solver, solve_with

SOLVERS = ["CLARABEL", "OSQP", "SCS", "HIGHS"]


def build_projection_problem():
    """The nearest point of the simplex to (1, 0.5, -1) is (0.75, 0.25, 0)."""
    x = cp.Variable(3)
    return x, cp.Problem(cp.Minimize(cp.sum_squares(x - [1, 0.5, -1])), [x >= 0, cp.sum(x) == 1])


def build_random_qp():
    rng = np.random.default_rng(0)
    x = cp.Variable(20)
    objective = cp.sum_squares(x - 5 * rng.normal(size=20))
    return x, cp.Problem(cp.Minimize(objective), [rng.normal(size=(40, 20)) @ x <= 1])


@pytest.mark.parametrize("solver", SOLVERS)
def test_fills_values_and_multipliers(solver):
    x, problem = build_projection_problem()
    outcome = solve_with(problem, solver.lower(), {}, max_iter=10**12, max_time=np.inf)
    assert (outcome.status, outcome.out_of_budget, outcome.failure) == ("optimal", False, "")
    assert x.value == pytest.approx([0.75, 0.25, 0], abs=1e-4)
    assert problem.constraints[1].dual_value == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("limits", [{"max_iter": 3}, {"max_time": 0}])
def test_an_exhausted_budget_leaves_an_iterate_or_a_failure_message(solver, limits):
    x, problem = build_random_qp()
    outcome = solve_with(problem, solver, {}, **limits)
    assert outcome.out_of_budget
    assert (x.value is None) == bool(outcome.failure)
    assert solver == "SCS" or x.value is not None


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_invalid_option_is_named(solver):
    with pytest.raises(ValueError, match="option misspelled=1"):
        solve_with(build_projection_problem()[1], solver, {"verbose": False, "misspelled": 1})


def test_limits_are_never_ignored():
    x = cp.Variable()
    problem = cp.Problem(cp.Minimize(x), [x >= 0])
    with pytest.raises(ValueError, match="solver_options"):
        solve_with(problem, "SCIPY", {}, max_iter=5)
    with pytest.raises(ValueError, match="same limit"):
        solve_with(problem, "SCS", {"max_iters": 9}, max_iter=5)


@pytest.mark.parametrize(
    ("solver", "cause"), [("nope", "unknown"), ("XPRESS", "not installed"), ("osqp", "cannot solve")]
)
def test_an_invalid_solver_error_lists_the_valid_solvers(solver, cause):
    problem = cp.Problem(cp.Minimize(cp.norm(cp.Variable(2) - 1)))
    with pytest.raises(ValueError, match=f"{cause}.*'auto'.*'CLARABEL'"):
        check_solver(problem, solver, ["auto"])


def test_no_solution_is_reported_not_raised():
    x = cp.Variable()
    assert "infeasible" in solve_with(cp.Problem(cp.Minimize(x), [x >= 1, x <= 0]), "CLARABEL", {}).failure


def test_listing_solvers_does_not_evaluate_a_lazy_matrix():
    class UnevaluatedConstant(LazyConstant):
        def is_psd(self):
            return True

        is_symmetric = is_hermitian = is_psd

        def is_nsd(self):
            return False

    x = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.quad_form(x, UnevaluatedConstant((3, 3), "K"))), [x >= 1])
    assert set(SOLVERS) <= set(list_accepting_solvers(problem))
    assert "SCIPY" not in list_accepting_solvers(problem)
