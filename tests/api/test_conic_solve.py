"""`solve` on problems that go to one of CVXPY's solvers."""

import cvxpy as cp
import numpy as np
import pytest
from conic_problems import KINDS, build_random_problem
from sklearn.exceptions import ConvergenceWarning

import convexlearn as cl


def solve_with_cvxpy(problem, solver="CLARABEL", **limits):
    return cl.solve(problem, solver=solver, **limits)


def make_classification_data(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, 3))
    return X, np.sign(X @ [1, -1, 0.5] + rng.normal(size=40))


def build_classifier_problem(X, y, loss, units=1.0, C=1.0):
    """The optimum is independent of `units`, because the penalty and the constraint cancel them."""
    w, b = cp.Variable(3), cp.Variable()
    margins, v = cp.multiply(y, X @ w + b), cp.multiply(units, w)
    losses = cp.logistic(-margins) if loss == "logistic" else cp.pos(1 - margins + 0.1 * cp.norm(v))
    return cp.Problem(cp.Minimize(C * (cp.sum_squares(v) / 2 + cp.sum(losses))), [v[1] >= -0.2])


@pytest.mark.parametrize("kind", KINDS)
def test_agrees_with_a_plain_solve(kind):
    expected = build_random_problem(kind, 1)[0].solve(solver="CLARABEL", ignore_dpp=True)
    problem, _ = build_random_problem(kind, 1)
    report = solve_with_cvxpy(problem).kkt
    assert report.ok
    assert report.primal_objective == problem.value == pytest.approx(expected, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("loss", ["robust", "logistic"])
@pytest.mark.parametrize("C", [1e-8, 1.0, 1e10])
@pytest.mark.parametrize("seed", range(3))
def test_units_and_offsets_do_not_change_the_solution(loss, C, seed):
    X, y = make_classification_data(seed)
    reference = build_classifier_problem(X, y, loss)
    reference.solve(solver="CLARABEL")
    units = np.array([1e3, 1e-6, 1e9])
    problem = build_classifier_problem(X * units + [1.7e9, 0, 0], y, loss, units, C)
    assert solve_with_cvxpy(problem).kkt.ok
    assert problem.value / C == pytest.approx(reference.value, rel=1e-6)
    assert problem.constraints[0].dual_value / C == pytest.approx(
        reference.constraints[0].dual_value, rel=1e-3
    )


@pytest.mark.parametrize("radius", [1e-9, 1e7])
def test_a_bound_on_a_sum_of_squares_holds_at_any_size(radius):
    x = cp.Variable(2)
    problem = cp.Problem(cp.Maximize(3 * x[0] + 4 * x[1]), [cp.sum_squares(x) <= radius**2])
    assert solve_with_cvxpy(problem).kkt.ok
    assert problem.value / radius == pytest.approx(5, rel=1e-6)
    assert problem.constraints[0].dual_value * radius == pytest.approx(2.5, rel=1e-3)


@pytest.mark.parametrize("solver", ["scs", "OSQP", "HIGHS"])
def test_other_solvers_are_certified(solver):
    result = solve_with_cvxpy(build_random_problem("qp", 0)[0], solver=solver)
    assert result.kkt.ok
    assert result.solver == solver.upper()


def test_a_tiny_objective_is_refined():
    x = cp.Variable(2)
    result = solve_with_cvxpy(cp.Problem(cp.Minimize(1e-12 * cp.norm(x - [3, 4])), [x <= 0, x >= -np.inf]))
    assert result.kkt.ok
    assert result.kkt.primal_objective / 1e-12 == pytest.approx(5, rel=1e-6)


@pytest.mark.parametrize("budget", [{"max_iter": 2}, {"max_time": 1e-9}])
def test_one_budget_covers_every_run(budget):
    with pytest.warns(ConvergenceWarning):
        result = solve_with_cvxpy(build_classifier_problem(*make_classification_data(0), "robust"), **budget)
    assert result.n_iter <= 2
    assert not result.kkt.ok


CONTRADICTIONS = [
    lambda w, k: (w[0] >= k, w[0] <= k / 2),
    lambda w, k: (cp.norm(w) <= k, w[0] + w[2] >= 1.5 * k),
    lambda w, k: (w[0] + w[2] == k, 2 * w[0] + 2 * w[2] == k),
    lambda w, k: (cp.norm1(w) <= k, cp.sum(w) == 1.001 * k),
    lambda w, k: (cp.sum_squares(w) <= k * k, w[0] >= 1.5 * k),
]


@pytest.mark.parametrize("contradiction", CONTRADICTIONS)
@pytest.mark.parametrize("size", [1e-6, 1.0, 1e6])
def test_contradictory_constraints_are_named(contradiction, size):
    base = build_classifier_problem(*make_classification_data(0), "robust")
    w = base.constraints[0].variables()[0]
    first, second = contradiction(w, size)
    constraints = [(w[1] <= 5 * size).set_label("inactive"), first.set_label("a"), second.set_label("b")]
    with pytest.raises(cl.InfeasibleError, match="'a', 'b'") as caught:
        solve_with_cvxpy(cp.Problem(base.objective, constraints))
    assert caught.value.constraints == ("a", "b")


def test_a_feasible_point_that_is_far_away_is_found():
    x = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x)), [1e-9 * x[0] >= 1e3, x[1] >= x[0]])
    assert solve_with_cvxpy(problem).kkt.ok
    assert problem.value == pytest.approx(2e24, rel=1e-6)


def test_unboundedness_is_verified():
    x = cp.Variable(3)
    with pytest.raises(ValueError, match="unbounded"):
        solve_with_cvxpy(cp.Problem(cp.Minimize(cp.square(x[2] - 1) - x[0]), [cp.norm(x[1:]) <= x[0] + 1]))


def test_a_nonconvex_term_is_named():
    x = cp.Variable(2)
    with pytest.raises(cl.NotConvexError, match="'ring'"):
        solve_with_cvxpy(cp.Problem(cp.Minimize(0), [(cp.norm(x) >= 1).set_label("ring")]))
    with pytest.raises(cl.NotConvexError, match="'penalty'"):
        solve_with_cvxpy(cp.Problem(cp.Minimize(cp.norm(x) + cp.sqrt(x[0]).set_label("penalty"))))


NONCONVEX_CONSTRAINTS = {
    "FiniteSet": lambda x: cp.FiniteSet(x, [0, 1]),
    "boolean": lambda x: x == cp.Variable(2, boolean=True),
    "one integer entry": lambda x: x == cp.Variable(2, integer=[(0,)]),
    "nonlinear atom": lambda x: cp.nlp.sin(x) <= 0,
    "indicator": lambda x: cp.transforms.indicator([cp.FiniteSet(x, [0, 1])]) <= 0,
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", NONCONVEX_CONSTRAINTS)
def test_every_nonconvex_constraint_is_refused(name):
    x = cp.Variable(2, value=[0.4, 0.4])
    problem = cp.Problem(
        cp.Minimize(cp.sum_squares(x - 0.4)), [NONCONVEX_CONSTRAINTS[name](x).set_label("mine")]
    )
    assert not cl.check_kkt(problem).ok
    with pytest.raises(cl.NotConvexError, match="'mine' is not convex"):
        cl.solve(problem)
