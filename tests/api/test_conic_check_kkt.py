"""`check_kkt` on solved CVXPY problems that are cone programs."""

import cvxpy as cp
import numpy as np
import pytest
from conic_problems import KINDS, build_random_problem
from textbook import sample_cases

import convexlearn as cl


def solve_with_clarabel(problem):
    problem.solve(solver="CLARABEL", ignore_dpp=True)
    return problem


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", sample_cases([0, 1, 2], 3))
def test_an_optimum_passes_and_perturbed_points_fail(kind, seed):
    problem, x = build_random_problem(kind, seed)
    report = cl.check_kkt(solve_with_clarabel(problem))
    assert report.ok
    assert report.primal_objective == pytest.approx(problem.value)
    for constraint in problem.constraints:
        multiplier = constraint.dual_variables[0]
        original = multiplier.value
        for perturbed in (original + 0.01, -original):
            if np.abs(perturbed - original).max() > 1e-3:
                multiplier.save_value(perturbed)
                assert cl.check_kkt(problem).violated
        multiplier.save_value(original)
    # A separating plane can move a little and still separate.
    x.save_value(-x.value if kind == "hinge" else x.value + 1e-3 * np.cos(np.arange(x.size)).reshape(x.shape))
    report = cl.check_kkt(problem)
    assert report.violated
    assert report.worst_rows


def build_box_problem(row_unit=1.0, column_unit=1.0, cost_unit=1.0, point=(1, 3, 0), multipliers=(1, 2, 0)):
    """Maximize x + 2y − |z| under x ≤ 1, y ≤ 3, x + y ≤ 9, with the given values."""
    v = cp.Variable(3, name="v")
    v.value = np.array(point) / [column_unit, 1, 1]
    x, y, z = column_unit * v[0], v[1], v[2]
    limits = cp.hstack([row_unit * x, y, x + y]) <= [row_unit, 3, 9]
    limits.save_dual_value(cost_unit * np.array(multipliers) / [row_unit, 1, 1])
    return cp.Problem(cp.Maximize(cost_unit * (x + 2 * y - cp.abs(z))), [limits.set_label("limits")])


@pytest.mark.parametrize("units", [(1, 1, 1), (1e-9, 1e6, 1e-12), (1e9, 1e-6, 1e10)])
@pytest.mark.parametrize(
    ("candidate", "condition", "location"),
    [
        ({"point": (1, 3.001, 0)}, "primal_feasibility", (1, "limits")),
        ({"point": (0.999, 3, 0)}, "complementarity", (0, "limits")),
        ({"multipliers": (1, 2.001, 0)}, "stationarity", (1, "variable v")),
        ({"multipliers": (1.5, 2.5, -0.5)}, "dual_feasibility", (2, "limits")),
    ],
)
def test_a_failure_names_its_condition_and_row_in_any_units(units, candidate, condition, location):
    assert cl.check_kkt(build_box_problem(*units)).ok
    report = cl.check_kkt(build_box_problem(*units, **candidate))
    assert condition in report.violated
    assert location in [(v.row, v.constraint) for v in report.worst_rows if v.condition == condition]


def test_the_objectives_bracket_the_optimum():
    report = cl.check_kkt(build_box_problem(point=(1, 2.5, 0.25)))
    assert report.primal_objective == 5.75
    assert report.dual_objective == pytest.approx(7)


def test_a_column_nearly_parallel_to_the_intercept_is_checked():
    rng = np.random.default_rng(0)
    seconds = 1.7e9 + 100 * rng.normal(size=31)
    y = (seconds - 1.7e9) / 100 + 0.1 * rng.normal(size=31)
    w, b = cp.Variable(value=0.0), cp.Variable(value=np.median(y))
    assert not cl.check_kkt(cp.Problem(cp.Minimize(cp.norm1(seconds * w + b - y)))).ok


def test_a_large_additive_constant_does_not_loosen_the_tolerance():
    x = cp.Variable(value=1.1)
    assert not cl.check_kkt(cp.Problem(cp.Minimize(cp.abs(x - 1) + 1e9))).ok


@pytest.mark.parametrize("objective", [cp.sum, cp.sum_squares, lambda x: 0])
def test_an_optimum_of_zero_passes(objective):
    x = cp.Variable(2)
    assert cl.check_kkt(solve_with_clarabel(cp.Problem(cp.Minimize(objective(x)), [x >= 0, x <= 1]))).ok


def test_the_problem_is_not_modified():
    problem, x = build_random_problem("lasso", 0)
    value, point, multipliers = (
        solve_with_clarabel(problem).value,
        x.value.copy(),
        problem.constraints[0].dual_value.copy(),
    )
    cl.check_kkt(problem)
    assert (problem.value, problem.status) == (value, "optimal")
    assert np.array_equal(x.value, point)
    assert np.array_equal(problem.constraints[0].dual_value, multipliers)


def iterate_unverifiable_problems():
    x, unsolved = cp.Variable(2, value=np.zeros(2)), cp.Variable()
    indefinite_form = cp.quad_form(x, cp.psd_wrap(np.array([[1e9, 2], [2, 1e-9]])))
    yield "not been solved", cp.Problem(cp.Minimize(cp.square(unsolved)))
    yield "infeasible", solve_with_clarabel(cp.Problem(cp.Minimize(0), [(t := cp.Variable()) >= 1, t <= 0]))
    yield "unbounded", solve_with_clarabel(cp.Problem(cp.Minimize(cp.Variable())))
    yield "no dual value", cp.Problem(cp.Minimize(cp.sum(x)), [x >= 0])
    yield "no variables", cp.Problem(cp.Minimize(1))
    yield "parameter", cp.Problem(cp.Minimize(cp.norm(x - cp.Parameter())))
    yield "integer", cp.Problem(cp.Minimize(cp.abs(cp.Variable(integer=True, value=0))))
    yield "not convex", cp.Problem(cp.Maximize(cp.norm(x)))
    yield "indefinite", cp.Problem(cp.Minimize(indefinite_form))
    yield "indefinite", cp.Problem(cp.Minimize(0), [indefinite_form <= 1])


def test_an_unverifiable_problem_fails_with_its_reason():
    for reason, problem in iterate_unverifiable_problems():
        report = cl.check_kkt(problem)
        assert reason in report.unverifiable
        assert not report.ok


def test_a_tiny_optimum_is_not_mistaken_for_zero():
    # The coefficients of w are negligible, so the optimum is w = 0 and the objective 1e-8 × 2.
    w, b = cp.Variable(value=0.0), cp.Variable(value=0.0)
    margins = cp.multiply([1, -1], np.array([1e-9, -1e-9]) * w + b)
    problem = cp.Problem(cp.Minimize(cp.square(w) + 1e-8 * cp.sum(cp.pos(1 - margins))))
    assert cl.check_kkt(problem).ok
    b.value = 1.01
    assert not cl.check_kkt(problem).ok
