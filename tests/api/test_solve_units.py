"""Problems that our own solvers accept: no rescaling gives a wrong certificate, and failures are stored."""

import cvxpy as cp
import numpy as np
import pytest
from textbook import make_rows, sample_cases

import convexlearn as cl

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


class Rescaler:
    """Creates variables and constraints, and rescales the one numbered `target` by `factor`.

    The optimal value does not depend on `factor`. If `is_partial`, only every other entry is rescaled.
    """

    def __init__(self, target=None, factor=1.0, is_partial=False):
        self.target, self.factor, self.is_partial, self.count = target, factor, is_partial, 0

    def rescale(self, expression):
        self.count += 1
        if self.count - 1 != self.target:
            return expression
        if self.is_partial and expression.ndim:
            return cp.multiply(np.resize([self.factor, 1.0], expression.shape), expression)
        return self.factor * expression

    def create_variable(self, *shape):
        return self.rescale(cp.Variable(shape))

    def build_problem(self, objective, nonnegative=(), zero=()):
        constraints = [self.rescale(e) >= 0 for e in nonnegative] + [self.rescale(e) == 0 for e in zero]
        return cp.Problem(objective, constraints)


def build_polyhedral(units, seed, curvature=0.0, defect=None):
    rng = np.random.default_rng(seed)
    A, b, c = rng.normal(size=(10, 3)), rng.uniform(0.5, 1.5, 10), rng.normal(size=3)
    x, t = units.create_variable(3), units.create_variable()
    cost = c @ x + 20 + (-t if defect == "unbounded" else t)
    cost += curvature * cp.sum_squares(x) if curvature else 0
    nonnegative = [b + t - A @ x, x + 2, 2 - x, t]
    if defect == "infeasible":
        nonnegative.append(cp.sum(x) - 7)
    return units.build_problem(cp.Minimize(cost), nonnegative, [x[0] - x[1] - 0.1])


def build_svm_primal(units, seed, is_hard=False, is_separable=False):
    X, y = make_svm_data(seed, is_separable)
    w, b = units.create_variable(3), units.create_variable()
    margins = cp.multiply(y, X @ w + b)
    if is_hard:
        return units.build_problem(cp.Minimize(cp.sum_squares(w) / 2), [margins - 1])
    xi = units.create_variable(len(y))
    return units.build_problem(cp.Minimize(cp.sum_squares(w) / 2 + 2 * cp.sum(xi)), [margins - 1 + xi, xi])


def build_svm_dual(units, seed, is_hard=False, is_separable=False, has_gram=False):
    X, y = make_svm_data(seed, is_separable)
    alpha = units.create_variable(len(y))
    beta = cp.multiply(y, alpha)
    norm = cp.quad_form(beta, X @ X.T, assume_PSD=True) if has_gram else cp.sum_squares(X.T @ beta)
    bounds = [alpha] if is_hard else [alpha, 2 - alpha]
    return units.build_problem(cp.Maximize(cp.sum(alpha) - norm / 2), bounds, [y @ alpha])


def make_svm_data(seed, is_separable):
    X, y = make_rows(cl.HardMarginSVC if is_separable else cl.SVC, seed=seed)
    if not is_separable:
        X[1] = (X[0] + X[2]) / 2  # A negative row between two positive ones.
    return X, y


#: Each problem's builder, its options and its status.
PROBLEMS = {
    "lp": (build_polyhedral, {}, cp.OPTIMAL),
    "qp": (build_polyhedral, {"curvature": 0.5}, cp.OPTIMAL),
    "svm primal": (build_svm_primal, {}, cp.OPTIMAL),
    "hard primal": (build_svm_primal, {"is_hard": True, "is_separable": True}, cp.OPTIMAL),
    "svm dual": (build_svm_dual, {}, cp.OPTIMAL),
    "gram dual": (build_svm_dual, {"has_gram": True}, cp.OPTIMAL),
    "hard dual": (build_svm_dual, {"is_hard": True, "is_separable": True}, cp.OPTIMAL),
    "infeasible lp": (build_polyhedral, {"defect": "infeasible"}, cp.INFEASIBLE),
    "infeasible qp": (build_polyhedral, {"defect": "infeasible", "curvature": 0.5}, cp.INFEASIBLE),
    "infeasible primal": (build_svm_primal, {"is_hard": True}, cp.INFEASIBLE),
    "unbounded lp": (build_polyhedral, {"defect": "unbounded"}, cp.UNBOUNDED),
    "unbounded qp": (build_polyhedral, {"defect": "unbounded", "curvature": 0.5}, cp.UNBOUNDED),
    "unbounded dual": (build_svm_dual, {"is_hard": True}, cp.UNBOUNDED),
    "unbounded gram dual": (build_svm_dual, {"is_hard": True, "has_gram": True}, cp.UNBOUNDED),
}
ERRORS = {cp.INFEASIBLE: cl.InfeasibleError, cp.UNBOUNDED: cl.UnboundedError}


def build_problem(name, seed, units=None):
    build, options, _ = PROBLEMS[name]
    return build(units or Rescaler(), seed, **options)


@pytest.mark.parametrize("name", [name for name in PROBLEMS if PROBLEMS[name][2] == cp.OPTIMAL])
def test_the_unscaled_problem_runs_our_solvers(name):
    result = cl.solve(build_problem(name, 0))
    assert result.reason == ""
    assert result.value == pytest.approx(build_problem(name, 0).solve(cp.CLARABEL), rel=1e-6)


@pytest.mark.parametrize("name", [name for name in PROBLEMS if PROBLEMS[name][2] != cp.OPTIMAL])
@pytest.mark.parametrize("is_negated", [False, True])
def test_a_failure_leaves_the_problem_as_cvxpy_does(name, is_negated):
    actual, expected = (
        cp.Problem(-problem.objective if is_negated else problem.objective, problem.constraints)
        for problem in (build_problem(name, 0), build_problem(name, 0))
    )
    for variable in actual.variables() + expected.variables():
        variable.value = np.ones(variable.shape)
    expected.solve(cp.CLARABEL)
    with pytest.raises(ERRORS[expected.status]):
        cl.solve(actual)
    assert (actual.status, actual.value) == (expected.status, expected.value)
    assert all(variable.value is None for variable in actual.variables() + expected.variables())


@pytest.mark.parametrize(
    ("seed", "is_partial"),
    [(1, True), *(pytest.param(seed, seed == 3, marks=pytest.mark.slow) for seed in (0, 2, 3))],
)
@pytest.mark.parametrize("factor", [1e-9, 1e9])
@pytest.mark.parametrize("name", sample_cases(PROBLEMS, 2))
def test_rescaling_never_gives_a_wrong_certificate(name, factor, seed, is_partial):
    unscaled_units, status = Rescaler(), PROBLEMS[name][2]
    unscaled = build_problem(name, seed, unscaled_units)
    expected = unscaled.solve(cp.CLARABEL)
    assert unscaled.status == status
    for target in range(unscaled_units.count):
        problem = build_problem(name, seed, Rescaler(target, factor, is_partial))
        try:
            value = cl.solve(problem).value
        except cl.NotCertifiedError, cl.BeyondPrecisionError:
            assert problem.status != cp.OPTIMAL, f"{target=}"
        except cl.InfeasibleError, cl.UnboundedError:
            assert problem.status == status, f"{target=}"
        else:
            assert value == pytest.approx(expected, rel=2e-6), f"{target=}"


@pytest.mark.slow
@pytest.mark.parametrize("seed", [12, 22])
def test_a_point_that_diverged_along_a_null_direction_is_not_certified(seed):
    problem = build_problem("unbounded gram dual", seed, Rescaler(0, 1e-9, is_partial=True))
    with pytest.raises((cl.UnboundedError, cl.NotCertifiedError)):
        cl.solve(problem)
